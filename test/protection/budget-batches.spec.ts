import { boot } from '../support/apps.js';
import { advance, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { chance, lostByPlainRetry } from './chance.js';
import { repeat, stateOf } from './observe.js';

useFakeTime();

const down = new Error('down');

/** Calls with the default waits, to a server that takes 5 ms. Both are seeded. */
async function start(fails: (call: number, attempt: number) => boolean, budget = {}) {
  let waits = 0;
  const backoff = (attempt: number) => Math.ceil(50 * 2 ** attempt * (1 + chance(9, waits++)));
  const { retry, metrics } = await boot({}, { defaults: { backoff, budget } });
  // One timer answers all who ask in the same millisecond, which keeps fake time quick.
  const roundTrips: Promise<void>[] = [];
  const calls: number[] = [];
  const send = (count: number) =>
    repeat(count, () => {
      const call = calls.push(calls.length) - 1;
      const work = async ({ attempt }: { attempt: number }) => {
        const failed = fails(call, attempt);
        await (roundTrips[performance.now()] ??= sleep(5));
        if (failed) throw down;
      };
      return watch(retry.execute(work));
    });
  const counts = () => metrics.get('execute');
  return { send, calls, metrics, counts, lost: () => calls.length - counts().successes };
}

const atRandom = (share: number) => (call: number, attempt: number) =>
  chance(1, call, attempt) < share;

describe('a batch under the retry budget', () => {
  it.each([
    { size: 200, share: 0.5 },
    { size: 10_000, share: 0.3 },
    { size: 10_000, share: 0.5 },
    { size: 50_000, share: 0.1 },
  ])('of $size calls, $share failing, loses what plain retry does', async ({ size, share }) => {
    const { send, calls, lost } = await start(atRandom(share));
    send(size);
    await advance(2000);
    expect(lost()).toBe(lostByPlainRetry(calls, atRandom(share)));
  });

  // The larger has more retries waiting than other calls may.
  it.each([10_000, 15_000])('of %d calls outlasts a blip, and then 20% failing', async (size) => {
    const inBlip = (attempt: number) => attempt === 1 || performance.now() < 200;
    const { send, lost } = await start((call, n) => inBlip(n) || atRandom(0.2)(call, n));
    send(size);
    await advance(2000);
    // Plain retry would have only its third attempt after the blip, and lose 20%.
    expect(lost() / size).toBeLessThan(0.05);
  });

  it('loses no more when it follows another, beside other calls', async () => {
    const { send, calls, lost } = await start(atRandom(0.5), { burst: 20 });
    for (let tick = 0; tick < 30; tick++) {
      send(tick % 10 === 0 ? 1000 : 2);
      await advance(70);
    }
    await advance(2000);
    expect(lost()).toBeLessThanOrEqual(lostByPlainRetry(calls, atRandom(0.5)) + calls.length / 100);
  });

  it('is kept by its first answers while its retries queue behind them', async () => {
    const defaults = {
      backoff: 100,
      budget: { burst: 20 },
      bulkhead: { maxConcurrent: 10, maxQueue: Infinity },
    };
    const { retry, metrics } = await boot({}, { defaults });
    const fails = atRandom(0.3);
    const calls = repeat(1000, (call) => call);
    for (const call of calls) {
      const work = async ({ attempt }: { attempt: number }) => {
        await sleep(100);
        if (fails(call, attempt)) throw down;
      };
      watch(retry.execute(work));
    }
    await advance(30_000);
    expect(metrics.get('execute').successes).toBe(1000 - lostByPlainRetry(calls, fails));
  });

  it('gets no more retries in an outage than other calls do', async () => {
    const { send, counts, metrics } = await start(() => true);
    const results = send(5000);
    await advance(1000);
    expect(results.every(({ error }) => error === down)).toBe(true);
    expect(counts().retries).toBeLessThanOrEqual(220 + 5);
    expect(stateOf(metrics, 'execute').budget).toMatchObject({ state: 'exhausted', waiting: 0 });
  });

  it('is held as an overload when the next has taken its place', async () => {
    const { send, counts } = await start(atRandom(0.5), { burst: 10, perSecond: 1 });
    for (let tick = 0; tick < 100; tick++) {
      send(50);
      await advance(50);
    }
    expect(counts().retries).toBeLessThanOrEqual(100 + 50 + 0.45 * counts().successes + 5);
  });
});
