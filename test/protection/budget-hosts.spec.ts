import { once } from 'node:events';
import { createServer, get, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { boot, closeAfterTest } from '../support/apps.js';
import { broken, failing } from '../support/entry-points.js';
import { advance, useFakeTime, watch } from '../support/fake-time.js';
import { chance, lostByPlainRetry } from './chance.js';
import { changesOf, repeat, stateOf } from './observe.js';

const errorWith = (fields: object) => Object.assign(new Error('down'), fields);
const refusedBy = (address: string) => errorWith({ code: 'ECONNREFUSED', address, port: 80 });
const ONE_RETRY = { maxAttempts: 2, backoff: 10, budget: { burst: 1, perSecond: 0.001 } };

describe('the retry budget of a method with several hosts', () => {
  useFakeTime();

  it.each([
    { share: 0.1, first: 'dead' },
    { share: 0.1, first: 'sound' },
    { share: 0.3, first: 'dead' },
  ])('loses nothing more of a host that fails $share, $first first', async ({ share, first }) => {
    const { retry, metrics } = await boot({}, { defaults: { backoff: 100 } });
    const [dead, sound] = [refusedBy('dead'), refusedBy('sound')];
    const fails = (call: number, attempt: number) => chance(1, call, attempt) < share;
    if (first === 'sound') watch(retry.execute(broken(sound), { maxAttempts: 1 }));
    const calls = repeat(400, (call) => call);
    for (const call of calls) {
      repeat(10, () => watch(retry.execute(broken(dead))));
      const work = ({ attempt }: { attempt: number }) =>
        fails(call, attempt) ? Promise.reject(sound) : 'ok';
      watch(retry.execute(work));
      await advance(10);
    }
    await advance(1000);
    const { successes, retries } = metrics.get('execute');
    expect(successes).toBe(400 - lostByPlainRetry(calls, fails));
    const ofSoundHost = calls.filter((call) => fails(call, 1)).length * 2;
    expect(retries - ofSoundHost).toBeLessThanOrEqual(220 + 5 * 5 + 0.1 * 400);
  });

  it.each<[string, (host: string) => object]>([
    ['an address', (address) => ({ code: 'ECONNREFUSED', address, port: 80 })],
    ['a host name', (hostname) => ({ code: 'EAI_AGAIN', hostname })],
    ['a cause', (host) => ({ cause: refusedBy(host) })],
    ['a URL', (host) => ({ url: `http://${host}/${Math.random()}` })],
    ['a response', (host) => ({ response: { status: 503, url: `http://${host}/` } })],
    ['a request', (host) => ({ config: { url: `http://${host}/` } })],
  ])('tells hosts apart by %s in the error', async (_, naming) => {
    const { retry } = await boot({}, { defaults: ONE_RETRY });
    const works = ['a', 'b', 'a', 'b'].map((host) => broken(errorWith(naming(host))));
    for (const work of works) {
      watch(retry.execute(work));
      await advance(100);
    }
    expect(works.map(({ times }) => times.length)).toEqual([2, 2, 1, 1]);
  });

  it.each<[string, (text: string) => object]>([
    ['a path', (text) => ({ url: `/${text}` })],
    ["a customer's address", (address) => ({ address })],
    ['a URL that is no text', (text) => ({ url: { text } })],
  ])('takes %s for no host', async (_, naming) => {
    const { retry, metrics } = await boot({}, { defaults: ONE_RETRY });
    for (const text of ['a', 'b']) watch(retry.execute(broken(errorWith(naming(text)))));
    await advance(100);
    expect(metrics.get('execute').retries).toBe(1);
  });

  it('is exhausted while any host is, and counts all who wait', async () => {
    const defaults = { maxAttempts: 50, backoff: 10, budget: { burst: 2, perSecond: 1 } };
    const { retry, metrics } = await boot({}, { defaults });
    const changes = changesOf(metrics, 'budget');
    for (const host of ['a', 'b', 'b', 'c']) watch(retry.execute(broken(refusedBy(host))));
    await advance(100);
    const stateNow = () => stateOf(metrics, 'execute').budget;
    expect(stateNow()).toEqual({ state: 'exhausted', available: 0, waiting: 4 });
    await advance(5000);
    expect(stateNow()).toEqual({ state: 'available', available: 2, waiting: 0 });
    expect(changes).toEqual(['exhausted', 'available']);
  });

  it('keeps 32 hosts apart, and makes room when they have recovered', async () => {
    const defaults = { ...ONE_RETRY, budget: { burst: 1, perSecond: 1 } };
    const { retry, metrics } = await boot({}, { defaults });
    repeat(500, (n) => watch(retry.execute(broken(refusedBy(`host-${n}`)))));
    await advance(2000);
    expect(metrics.get('execute').retries).toBe(32);

    repeat(5, () => watch(retry.execute(broken(refusedBy('dead')))));
    const sound = watch(retry.execute(failing(refusedBy('sound'))));
    await advance(100);
    expect(sound.value).toBe('ok');
  });
});

describe('the retry budget, when the error names no host', () => {
  async function serve(listener: RequestListener): Promise<string> {
    const server = createServer(listener);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    closeAfterTest({ close: async () => server.close().closeAllConnections() });
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  }

  const clients: Record<string, (url: string) => Promise<unknown>> = {
    fetch: (url) => fetch(url).then(({ status }) => status),
    http: (url) =>
      new Promise((resolve, reject) => {
        get(url, (response) => resolve(response.resume().statusCode)).on('error', reject);
      }),
  };
  const deaths: Record<string, RequestListener> = {
    'answers 503': (_, response) => response.writeHead(503).end(),
    'hangs up': ({ socket }) => socket.destroy(),
    hangs: () => {},
  };

  describe.each(Object.keys(clients))('with %s', (client) => {
    it.each(Object.keys(deaths))('spares a sound host when another %s', async (death) => {
      const { retry, metrics } = await boot({}, { defaults: ONE_RETRY });
      const call = (url: string, attemptTimeout = 5000) => {
        const work = async () => {
          if ((await clients[client](url).catch(() => 0)) !== 200) throw new Error('down');
          return 'ok';
        };
        return retry.execute(work, { attemptTimeout });
      };
      let requests = 0;
      const sound = await serve((_, response) => response.writeHead(requests++ ? 200 : 503).end());
      const dead = await serve(deaths[death]);
      for (let n = 0; n < 2; n++) await expect(call(dead, 300)).rejects.toThrow();
      expect(metrics.get('execute').stopped).toMatchObject({ exhausted: 1, budget: 1 });
      await expect(call(sound)).resolves.toBe('ok');
    });
  });
});
