import { AsyncResource } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import axios from 'axios';
import DataLoader from 'dataloader';
import { RetryContext } from 'nestjs-retryable';
import OpenAI from 'openai';
import { callee, status, until } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { limiters } from './limiters.js';

const IDS = Array.from({ length: 20 }, (_, at) => `c${at}`);

const post = (url: string, id: string, headers = {}) =>
  fetch(url, { method: 'POST', body: JSON.stringify({ id }), headers });

const senders = {
  'fetch, returned': post,
  'fetch, with a plain error': async (url, id) => {
    const response = await post(url, id);
    if (!response.ok) throw new Error(await response.text());
  },
  'fetch, with the status on the error': async (url, id) => {
    const { ok, status } = await post(url, id);
    if (!ok) throw Object.assign(new Error('Not charged'), { status });
  },
  axios: (url, id) => axios.post(url, { id }, { proxy: false }),
  OpenAI: async (baseURL, id) =>
    new OpenAI({ baseURL, apiKey: 'dummy', maxRetries: 0 }).post('/charge', { body: { id } }),
} satisfies Record<string, (url: string, id: string) => Promise<any>>;

/** Answers each id as `answer` says for its nth request. Any answer but 429 has charged it. */
async function bank(answer: (id: string, nth: number) => number | 'reset', ms = 2) {
  const requests: Record<string, number> = {};
  const charges: string[] = [];
  const { url } = await callee(async (response, { body }) => {
    const ids = [JSON.parse(body).id].flat();
    const [code] = ids.map((id) => answer(id, (requests[id] = (requests[id] ?? 0) + 1)));
    if (code !== 429) charges.push(...ids);
    await sleep(ms);
    if (code === 'reset') response.socket!.resetAndDestroy();
    else response.writeHead(code, { 'content-type': 'application/json' }).end('{}');
  });
  return { url, charged: () => charges.toSorted() };
}

async function start() {
  const { retry } = await boot({}, { defaults: { budget: false } });
  const warnings: string[] = [];
  Logger.overrideLogger({ log() {}, error() {}, warn: (line) => warnings.push(line) });
  const call = (work: () => Promise<any>, options = {}) =>
    retry.execute(work, { name: 'charge', backoff: 5, ...options }).then(
      (value) => value?.ok !== false,
      () => false,
    );
  return { call, warnings };
}

const ONCE_EACH = IDS.toSorted();

describe.each(Object.keys(limiters))('through %s', (name) => {
  describe.each(Object.entries(senders))('%s', (_, send) => {
    async function chargeAll(answer: Parameters<typeof bank>[0], options = {}) {
      const [{ call }, { url, charged }] = [await start(), await bank(answer)];
      const limit = limiters[name](3);
      const paid = await Promise.all(
        IDS.map((id) => call(() => limit(() => send(url, id)), options)),
      );
      return { paid, charged: charged() };
    }

    it.each([500, 'reset'] as const)('nobody is charged again after %s', async (code) => {
      expect((await chargeAll(() => code)).charged).toEqual(ONCE_EACH);
    });

    it.each([0, 5])('every 429 is retried, after %d ms', async (backoff) => {
      const { paid, charged } = await chargeAll((_, nth) => (nth === 1 ? 429 : 200), { backoff });
      expect(paid).not.toContain(false);
      expect(charged).toEqual(ONCE_EACH);
    });

    it('a 429 among successes is retried', async () => {
      const throttled = (id, nth) => nth === 1 && IDS.indexOf(id) % 3 === 0;
      const { paid, charged } = await chargeAll((id, nth) => (throttled(id, nth) ? 429 : 200));
      expect(paid).not.toContain(false);
      expect(charged).toEqual(ONCE_EACH);
    });

    it('a 429 beside a 500 does not have the wrong call repeated', async () => {
      const first = (id) => [429, 500, 200][IDS.indexOf(id) % 3];
      const { charged } = await chargeAll((id, nth) => (nth === 1 ? first(id) : 200));
      expect(charged).toEqual([...new Set(charged)]);
    });
  });

  it('two methods that share it charge nobody again', async () => {
    const [{ call }, { url, charged }] = [await start(), await bank(() => 500)];
    const limit = limiters[name](2);
    await Promise.all(IDS.map((id) => call(() => limit(() => post(url, id)), { name: id })));
    expect(charged()).toEqual(ONCE_EACH);
  });

  it('a task that runs in the context of code outside any call is not repeated', async () => {
    const [{ call }, { url, charged }] = [await start(), await bank(() => 500)];
    const limit = limiters[name](1);
    const [first, ...rest] = IDS;
    const outside = limit(() => post(url, first));
    await Promise.all([outside, ...rest.map((id) => call(() => limit(() => post(url, id))))]);
    expect(charged()).toEqual(ONCE_EACH);
  });

  it('a write with the key of its own call is retried', async () => {
    const { call } = await start();
    const { url } = await bank((_, nth) => (nth === 1 ? 500 : 200));
    const limit = limiters[name](3);
    const charge = (id) => {
      const headers = { 'idempotency-key': RetryContext.current()!.idempotencyKey };
      return limit(() => post(url, id, headers));
    };
    const paid = await Promise.all(IDS.map((id) => call(() => charge(id))));
    // A lender holds the writes of others, whose keys it cannot know.
    expect(paid.filter((each) => !each).length).toBeLessThanOrEqual(3);
  });
});

describe.each(Object.keys(limiters).filter((name) => name !== 'DataLoader'))('%s', (name) => {
  it('a call with several writes is not repeated when one of them gets a 429', async () => {
    const { call } = await start();
    const { url, charged } = await bank((id, nth) => (id.endsWith('c') && nth === 1 ? 429 : 200));
    const limit = limiters[name](2);
    const send = senders['fetch, with the status on the error'];
    const chargeItems = (id) =>
      Promise.all(['a', 'b', 'c'].map((item) => limit(() => send(url, id + item))));
    await Promise.all(IDS.slice(0, 6).map((id) => call(() => chargeItems(id))));
    expect(charged().length).toBeGreaterThanOrEqual(12);
    expect(charged()).toEqual([...new Set(charged())]);
  });

  it('a call is not repeated when something else fails after its write', async () => {
    const [{ call, warnings }, { url, charged }] = [await start(), await bank(() => 200, 10)];
    const stock = await callee(status(503));
    const limit = limiters[name](2);
    const checkOut = (id) => limit(() => post(url, id)).then(() => fetch(stock.url));
    await Promise.all(IDS.map((id) => call(() => checkOut(id))));
    expect(charged()).toEqual(ONCE_EACH);
    expect(warnings.filter((line) => line.includes('AsyncResource.bind'))).toHaveLength(1);
  });

  it('a call that times out in the queue does not queue its write again', async () => {
    const [{ call }, { url, charged }] = [await start(), await bank(() => 200, 150)];
    const limit = limiters[name](1);
    const slow = call(() => limit(() => post(url, 'slow')));
    await until(() => charged().length > 0);
    await call(() => limit(() => post(url, 'queued')), { attemptTimeout: 20 });
    await slow;
    await limit(async () => {});
    expect(charged()).toEqual(['queued', 'slow']);
  });

  it('with AsyncResource.bind, a call that has not written keeps its retries', async () => {
    const [{ call }, { url, charged }] = [await start(), await bank(() => 200)];
    const limit = limiters[name](2);
    const stock = await callee((response, _, count) =>
      response.writeHead(count % 3 ? 200 : 503).end(),
    );
    const checkOut = async (id) => {
      const response = await limit(AsyncResource.bind(() => fetch(stock.url)));
      return response.ok ? limit(AsyncResource.bind(() => post(url, id))) : response;
    };
    const paid = await Promise.all(IDS.map((id) => call(() => checkOut(id), { maxAttempts: 9 })));
    expect(paid).not.toContain(false);
    expect(charged()).toEqual(ONCE_EACH);
  });
});

describe.each(Object.entries(senders))('one batch of DataLoader, by %s', (_, send) => {
  it.each([
    [500, 'one method'],
    [500, 'several methods'],
    [429, 'one method'],
  ])('after a %d, charges once for %s', async (code, methods) => {
    const { call } = await start();
    const { url, charged } = await bank((_, nth) => (nth === 1 ? code : 200));
    const batch = async (ids) => Array(ids.length).fill(await send(url, ids));
    const loader = new DataLoader(batch, { cache: false });
    const nameOf = (id) => (methods === 'one method' ? 'charge' : id);
    await Promise.all(IDS.map((id) => call(() => loader.load(id), { name: nameOf(id) })));
    expect(charged()).toEqual(ONCE_EACH);
  });
});

describe('with no limiter', () => {
  /** Runs `work` for ten calls, beside ten of the same method that succeed with nothing to write. */
  async function besideIdleCalls(work: (id: string) => Promise<any>, idleMs = 30) {
    const { call } = await start();
    const idle = IDS.slice(10).map((_, at) => call(() => sleep(idleMs + at * 3)));
    const outcomes = await Promise.all(IDS.slice(0, 10).map((id) => call(() => work(id))));
    await Promise.all(idle);
    return outcomes;
  }

  it('a write beside one that is turned away is not taken for that of an idle call', async () => {
    const [sms, { url, charged }] = [await bank(() => 429, 0), await bank(() => 200, 20)];
    const send = senders['fetch, with the status on the error'];
    await besideIdleCalls((id) => Promise.all([send(sms.url, id), send(url, id)]));
    expect(charged()).toEqual(IDS.slice(0, 10));
  });

  it('nor is a write between two that have keys', async () => {
    const [keyed, { url, charged }] = [
      await bank((_, nth) => (nth % 2 ? 200 : 503)),
      await bank(() => 200),
    ];
    await besideIdleCalls(async (id) => {
      const headers = { 'idempotency-key': RetryContext.current()!.idempotencyKey };
      await post(keyed.url, id, headers);
      await post(url, id);
      return post(keyed.url, id, headers);
    }, 50);
    expect(charged()).toEqual(IDS.slice(0, 10));
  });

  it('idle calls do not cost a read before two writes its retry', async () => {
    const { url } = await bank(() => 200);
    const stock = await callee(async (response, { url }) => {
      const throttled =
        url.endsWith('7') && stock.received.filter((each) => each.url === url).length === 1;
      await sleep(throttled ? 120 : 0);
      response.writeHead(throttled ? 503 : 200).end();
    });
    const outcomes = await besideIdleCalls(async (id) => {
      const response = await fetch(stock.url + id);
      return response.ok ? post(url, id).then(() => post(url, id)) : response;
    }, 60);
    expect(outcomes).not.toContain(false);
  });

  it("a sibling's write that nobody awaits does not cost a 429 its retry", async () => {
    const { call } = await start();
    const { url } = await bank((id, nth) => (id === 'report' || nth > 1 ? 200 : 429), 20);
    const throttled = call(() => post(url, 'c0'));
    await call(async () => void post(url, 'report'));
    expect(await throttled).toBe(true);
  });

  it("a client's own error is not put down to another method's write", async () => {
    const [{ call }, { url }] = [await start(), await bank((_, nth) => (nth === 1 ? 200 : 500))];
    let written: Promise<unknown> | undefined;
    let attempts = 0;
    const unwatched = call(
      async () => {
        attempts++;
        await sleep(1).then(() => written);
        throw Object.assign(new Error('Refused'), { code: 'ECONNREFUSED' });
      },
      { name: 'other' },
    );
    written = call(() => post(url, 'c0').then(() => post(url, 'c0')));
    await unwatched;
    expect(attempts).toBe(3);
  });

  it('a late branch does not write again under another query', async () => {
    const [{ call }, { url, charged }] = [await start(), await bank(() => 200)];
    const branches: Promise<unknown>[] = [];
    await call(() => {
      const attempt = branches.push(sleep(40).then(() => post(`${url}pay?at=${attempt}`, 'c0')));
      return attempt === 1 ? Promise.reject(new Error('Flaky')) : branches[1];
    });
    await Promise.allSettled(branches);
    expect(charged()).toEqual(['c0']);
  });

  it('a call whose read fails is retried beside siblings whose writes fail', async () => {
    const [{ call }, { url }] = [await start(), await bank(() => 500)];
    const stock = await callee(async (response, _, count) => {
      await sleep(30);
      response.writeHead(count === 1 ? 503 : 200).end();
    });
    const reading = call(async () => {
      if (!(await fetch(stock.url)).ok) throw new Error('No stock');
    });
    await Promise.all(IDS.map((id) => call(() => post(url, id))));
    expect(await reading).toBe(true);
  });

  it('a write that fails in RetryContext.detached() holds back nobody', async () => {
    const [{ call }, { url }] = [await start(), await bank(() => 500)];
    let attempts = 0;
    await call(async () => {
      attempts++;
      await RetryContext.detached(() => post(url, 'report'));
      throw new Error('Flaky');
    });
    expect(attempts).toBe(3);
  });

  it('calls that share the promise of an idempotent POST keep their retries', async () => {
    const { call } = await start();
    const { url } = await bank((_, nth) => (nth === 1 ? 500 : 200));
    const { retry } = await boot();
    let token: Promise<unknown> | undefined;
    const issue = () => senders['fetch, with a plain error'](url, 'token');
    const shared = () =>
      (token ??= retry
        .execute(issue, { idempotent: true, maxAttempts: 1 })
        .finally(() => (token = undefined)));
    expect(await Promise.all([call(shared), call(shared)])).toEqual([true, true]);
  });
});
