// Models of three algorithms of Netflix's concurrency-limits, updated on every attempt. Each is a
// function from the limit and one attempt's `{ ms, timedOut, inFlight }` to the next limit.
import { BulkheadFullError } from '../../dist/esm/index.js';
import { library } from './subjects.js';

const clamp = (least, value, most) => Math.max(least, Math.min(most, value));

/** Stands between the library's attempts and the server, so that timeouts and retries are the same for all. */
const model = (name, firstLimit, createRule) => ({
  name,
  async open(options) {
    const client = await library(name, { neverRetryOn: BulkheadFullError }).open(options);
    const nextLimit = createRule();
    let [limit, inFlight] = [firstLimit, 0];

    async function limited(send) {
      if (inFlight >= Math.floor(limit)) throw new BulkheadFullError(name);
      const sample = { inFlight: ++inFlight };
      const startedAt = performance.now();
      const end = (timedOut) => {
        if ('ms' in sample) return;
        inFlight--;
        limit = nextLimit(
          limit,
          Object.assign(sample, { timedOut, ms: performance.now() - startedAt }),
        );
      };
      setTimeout(end, options.attemptTimeout, true);
      await send().finally(() => end(false));
    }
    return { ...client, call: (send) => client.call(() => limited(send)) };
  },
});

const aimd = model('AIMD', 10, () => (limit, { timedOut, inFlight }) => {
  if (timedOut) return Math.max(1, Math.floor(limit * 0.9));
  return inFlight * 2 >= limit ? limit + 1 : limit;
});

/** Compares each duration with the average of the last 600. */
const gradient2 = model('Gradient2', 20, () => {
  let [usualMs, samples] = [0, 0];
  return (limit, { ms, inFlight }) => {
    usualMs += (ms - usualMs) * (++samples <= 10 ? 1 / samples : 2 / 601);
    const gradient = clamp(0.5, usualMs / ms, 1);
    if (usualMs > 2 * ms) usualMs *= 0.9;
    if (inFlight * 2 < limit) return limit;
    return clamp(20, 0.8 * limit + 0.2 * (limit * gradient + 4), 200);
  };
});

/** Estimates the queue from the least duration, which it measures anew now and then. */
const vegas = model('Vegas', 20, () => {
  let [leastMs, samples, patience] = [Infinity, 0, 30];
  return (limit, { ms, timedOut, inFlight }) => {
    if (++samples >= patience * limit) {
      [leastMs, samples, patience] = [Infinity, 0, 15 + 15 * Math.random()];
    }
    if (ms < leastMs) {
      leastMs = ms;
      return limit;
    }
    const step = Math.max(1, Math.floor(Math.log10(limit)));
    const queued = Math.ceil(limit * (1 - leastMs / ms)) / step;
    if (!timedOut && inFlight * 2 < limit) return limit;
    const steps = timedOut || queued > 6 ? -1 : queued <= 1 ? 6 : Number(queued < 3);
    return clamp(1, limit + steps * step, 1000);
  };
});

export const limiterModels = [aimd, gradient2, vegas];
export const unlimited = library('No bulkhead', {});
export const adaptive = library('Adaptive', { bulkhead: 'adaptive' });

/** Several apps that know nothing of each other. Each call is made by one of them, at random. */
export const several = (count, subject) => ({
  name: subject.name,
  async open(options) {
    const clients = [];
    while (clients.length < count) clients.push(await subject.open(options));
    return {
      call: (send) => clients[Math.floor(Math.random() * count)].call(send),
      close: () => Promise.all(clients.map((client) => client.close())),
    };
  },
});
