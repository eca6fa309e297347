import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { AttemptTimeoutError, RetryContext } from 'nestjs-retryable';
import { until } from '../instrument/http-client/callee.js';
import { closeAfterTest } from '../support/apps.js';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { freePort } from '../support/free-port.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import {
  CLIENTS,
  IOREDIS,
  ioredis,
  NODE_REDIS,
  opened,
  startCalls,
  viaIoredis,
  viaNodeRedis,
  type Client,
} from './redis-clients.js';

Logger.overrideLogger(false);

let server: TestServer;
let cluster: TestServer;
let admin: any;
let calls: Awaited<ReturnType<typeof startCalls>>;

beforeAll(async () => {
  const args = ['--cluster-enabled', 'yes', '--cluster-announce-ip', '127.0.0.1'];
  server = await startRedis();
  cluster = await startRedis({ args: [...args, '--cluster-port', String(await freePort())] });
  const node = new IOREDIS['ioredis 6'].Redis(cluster.url);
  await node.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
  node.disconnect();
});
afterAll(() => Promise.all([server.stop(), cluster.stop()]));

beforeEach(async () => {
  admin = ioredis(IOREDIS['ioredis 6'], server.url);
  await admin.flushall();
  calls = await startCalls();
});

const count = async (key = 'n') => Number(await admin.get(key));
const startProxy = async () => closeAfterTest(await startFaultyProxy(server));

/** Every other call writes. Only those lose their retries, whoever shares their connection. */
async function expectOwnContexts(client: Client) {
  const attempts = await Promise.all(
    Array.from({ length: 200 }, (_, at) =>
      calls.attemptsOf(() => client.send(at % 2 ? 'GET' : 'INCR', 'n')),
    ),
  );
  expect(attempts).toEqual(attempts.map((_, at) => (at % 2 ? 3 : 1)));
  expect(await count()).toBe(100);
}

describe('a command', () => {
  it.each([
    'INCR k',
    'incrby k 2',
    'DECR k',
    'INCRBYFLOAT k 0.5',
    'APPEND k a',
    'GETDEL k',
    'HINCRBY k f 1',
    'LPUSH k a',
    'RPUSH k a',
    'LPOP k',
    'BRPOP k 0.001',
    'LMOVE k j LEFT RIGHT',
    'LMPOP 1 k LEFT',
    'LINSERT k BEFORE a b',
    'LREM k 1 a',
    'LTRIM k 1 -1',
    'LTRIM k 0 -2',
    'SPOP k',
    'ZINCRBY k 1 a',
    'ZADD k INCR 1 a',
    'ZADD k XX CH incr 1 a',
    'ZPOPMIN k',
    'ZREMRANGEBYRANK k 0 9',
    'ZUNIONSTORE k 2 k j',
    'BITFIELD k INCRBY u8 0 1',
    'XADD k * f v',
    'PUBLISH k a',
    'XREADGROUP GROUP g c STREAMS s >',
  ])('is a write: %s', async (command) => {
    await admin.xgroup('CREATE', 's', 'g', '$', 'MKSTREAM');
    expect(await calls.attemptsOf(() => admin.call(...command.split(' ')))).toBe(1);
  });

  it.each([
    'GET k',
    'SET k 1',
    'SET k 1 NX EX 9',
    'DEL k',
    'EXPIRE k 9',
    'HSET k f 1',
    'SADD k a',
    'PFADD k a',
    'ZADD k 1 incr',
    'LREM k 0 a',
    'LTRIM k 0 99',
    'LTRIM k -100 -1',
    'ZREMRANGEBYRANK k 0 -101',
    'ZUNIONSTORE k 2 i j',
    'BITFIELD k SET u8 0 1',
    'XREADGROUP GROUP g c STREAMS s 0',
    "EVAL return(redis.call('INCR','k')) 0",
  ])('is none: %s', async (command) => {
    await admin.xgroup('CREATE', 's', 'g', '$', 'MKSTREAM');
    let answers = 0;
    await calls.attemptsOf(() => admin.call(...command.split(' ')).then(() => answers++));
    expect(answers).toBe(3);
  });
});

it("takes a proxy's error reply for no refusal", async () => {
  const proxy = createServer((socket) =>
    socket.on('data', () => socket.write('-upstream failure\r\n')),
  );
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  closeAfterTest({ close: async () => proxy.close() });
  const url = `redis://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const redis = ioredis(IOREDIS['ioredis 5'], url, {
    enableReadyCheck: false,
    disableClientInfo: true,
  });
  let error: unknown;

  expect(await calls.attemptsOf(() => redis.incr('n').catch((e: unknown) => (error = e)))).toBe(1);
  expect(error).toMatchObject({ name: 'ReplyError', message: 'upstream failure' });
});

describe.each(CLIENTS)('%s', (_, connect) => {
  it.each(['send', 'pipeline', 'multi'] as const)(
    'repeats no INCR, and every SET, by %s',
    async (way) => {
      const client = await connect(server.url);
      const run = (...command: string[]) =>
        way === 'send' ? client.send(...command) : client[way](['GET', 'a'], command, ['GET', 'b']);

      expect(await calls.attemptsOf(() => run('INCR', 'n'))).toBe(1);
      expect(await count()).toBe(1);
      expect(await calls.attemptsOf((attempt) => run('SET', 'n', String(attempt)))).toBe(3);
      expect(await count()).toBe(3);
    },
  );

  it('repeats an INCR in a call that is declared idempotent, or in detached work', async () => {
    const { send } = await connect(server.url);
    await calls.attemptsOf(() => send('INCR', 'n'), { idempotent: true });
    await calls.attemptsOf(() => RetryContext.detached(() => send('INCR', 'n')));
    expect(await count()).toBe(6);
  });

  it('retries a write that Redis refused, but not a batch that had one', async () => {
    const { send, pipeline, multi } = await connect(server.url);
    await admin.set('text', 'a');

    expect(await calls.attemptsOf(() => send('INCR', 'text'))).toBe(3);
    expect(await calls.attemptsOf(() => pipeline(['INCR', 'n'], ['INCR', 'text']))).toBe(1);
    expect(await calls.attemptsOf(() => multi(['INCR', 'n'], ['INCR', 'text']))).toBe(1);
    expect(await count()).toBe(2);
  });

  it('retries a MULTI that was discarded because a watched key had changed', async () => {
    const { send, multi } = await connect(server.url);
    const attempts = await calls.attemptsOf(async (attempt) => {
      await send('WATCH', 'version');
      if (attempt === 1) await admin.set('version', 2);
      await multi(['INCR', 'n']);
    });
    expect([attempts, await count()]).toEqual([2, 1]);
  });

  it('retries a read whose reply is lost, but not a write', async () => {
    const proxy = await startProxy();
    const { own, send } = await connect(proxy.url);

    proxy.next(/INCRBY/i, 'dropReply');
    const reconnected = new Promise((resolve) => own.once('ready', resolve));
    expect(await calls.attemptsOf(() => send('INCRBY', 'n', '5'))).toBe(1);
    await reconnected;
    proxy.next(/GET/i, 'dropReply');
    expect(await calls.attemptsOf(() => send('GET', 'n'))).toBe(3);
    expect([await count(), proxy.clear()]).toEqual([5, 0]);
  });

  it('retries no call whose error it shares with a write that was cut off', async () => {
    const proxy = await startProxy();
    const { send } = await connect(proxy.url);
    proxy.next(/INCR/i, 'dropReply');
    const both = [
      calls.attemptsOf(() => send('INCR', 'n')),
      calls.attemptsOf(() => send('GET', 'n')),
    ];

    expect([await Promise.all(both), await count()]).toEqual([[1, 1], 1]);
  });

  it('retries a write that it could not send', async () => {
    const proxy = await startFaultyProxy(server);
    const { own, send } = await connect(proxy.url, { offlineQueue: false });
    await proxy.close();
    await until(() => own.status !== 'ready' && !own.isReady);

    expect(await calls.attemptsOf(() => send('INCR', 'n'))).toBe(3);
    expect(await count()).toBe(0);
  });

  it('does not retry an attempt that timed out with a write under way', async () => {
    const proxy = await startProxy();
    const { send } = await connect(proxy.url);
    proxy.next(/INCR/i, 150);

    expect(await calls.attemptsOf(() => send('INCR', 'n'), { attemptTimeout: 30 })).toBe(1);
    expect(await send('GET', 'n')).toBe('1');
  });

  it("sends none of a superseded attempt's writes, and goes on working", async () => {
    const { send, pipeline, multi } = await connect(server.url);
    await admin.mset('a', 'A', 'b', 'B');
    const outcomes = await calls.whenSuperseded(() =>
      Promise.allSettled([
        send('GET', 'a'),
        send('INCR', 'n'),
        pipeline(['SET', 'a', 'changed'], ['INCR', 'n']),
        multi(['SET', 'a', 'changed'], ['INCR', 'n']),
        send('GET', 'b'),
      ]),
    );

    const refused = { reason: expect.any(AttemptTimeoutError) };
    expect(outcomes).toMatchObject([{ value: 'A' }, refused, refused, refused, { value: 'B' }]);
    expect(await send('MGET', 'a', 'n')).toEqual(['A', null]);
  });

  it('keeps 200 concurrent calls apart', async () => expectOwnContexts(await connect(server.url)));
});

describe.each(Object.entries(IOREDIS))('%s', (name, driver) => {
  it('has closed a write by the time that it calls back', async () => {
    const redis = ioredis(driver, server.url);
    await admin.set('text', 'a');
    const incr = (key: string) => new Promise((resolve) => redis.incr(key, resolve));

    expect(await calls.attemptsOf(() => incr('text'))).toBe(3);
    expect(await calls.attemptsOf(() => incr('n'))).toBe(1);
  });

  it('counts a MULTI only once it is executed', async () => {
    const redis = ioredis(driver, server.url);
    expect(await calls.attemptsOf(() => void redis.multi().incr('n'))).toBe(3);
  });

  it('does not repeat an INCRBY whose reply times out', async () => {
    const proxy = await startProxy();
    const { send } = await viaIoredis(ioredis(driver, proxy.url, { commandTimeout: 200 }));
    proxy.next(/INCRBY/i, 400);

    expect(await calls.attemptsOf(() => send('INCRBY', 'n', '5'))).toBe(1);
    expect(await count()).toBe(5);
  });

  it('does not repeat a write that timed out in the offline queue, and runs later', async () => {
    const proxy = await startProxy();
    const options = { commandTimeout: 200, retryStrategy: () => 400 };
    const { own, send } = await viaIoredis(ioredis(driver, proxy.url, options));
    proxy.cutAll();
    await until(() => own.status === 'reconnecting');

    expect(await calls.attemptsOf(() => send('INCR', 'n'))).toBe(1);
    await until(() => own.status === 'ready');
    expect(await send('GET', 'n')).toBe('1');
  });

  it('retries a write that was dropped from the offline queue', async () => {
    const redis = ioredis(driver, `redis://127.0.0.1:${await freePort()}`, {
      maxRetriesPerRequest: 1,
    });
    expect(await calls.attemptsOf(() => redis.incr('n'))).toBe(3);
    expect(await calls.attemptsOf(() => redis.multi().incr('n').exec())).toBe(3);
  });

  it('takes no refusal for proof when it has itself sent the command again', async () => {
    const proxy = await startProxy();
    const { send } = await viaIoredis(ioredis(driver, proxy.url));
    await admin.set('n', String(2n ** 63n - 2n));
    proxy.next(/INCR/i, 'dropReply');
    let error: unknown;

    expect(await calls.attemptsOf(() => send('INCR', 'n').catch((e) => (error = e)))).toBe(1);
    expect(String(error)).toContain('overflow');
  });

  it("does not count the offline queue's commands for the call that has connected", async () => {
    const redis = ioredis(driver, server.url, { lazyConnect: true });
    const reader = calls.attemptsOf(() => redis.get('n'));
    const others = [redis.incr('n'), redis.multi().incr('n').exec()];
    const writer = calls.attemptsOf(() => redis.incr('n'));

    expect([await reader, await writer]).toEqual([3, 1]);
    await Promise.all(others);
    expect(await count()).toBe(3);
  });

  it('sends a command that cannot be watched, and says so', async () => {
    const redis = ioredis(driver, server.url);
    const command = new driver.Command('incr', ['n']);
    Object.defineProperty(command, 'toWritable', { value: command.toWritable });

    expect(await calls.retry.execute(() => redis.sendCommand(command))).toBe(1);
    expect(calls.retry.instruments()).toContainEqual(
      expect.objectContaining({ name: name.split(' ')[0], state: 'failed' }),
    );
  });
});

describe.each(Object.entries(NODE_REDIS))('%s', (name, driver) => {
  const isVersion4 = name.endsWith('4');

  it('sees the commands of its named methods', async () => {
    const redis = await opened(driver.createClient({ url: server.url }));
    expect(await calls.attemptsOf(() => redis.incrBy('n', 2))).toBe(1);
    expect(await calls.attemptsOf(() => redis.multi().incr('n').exec())).toBe(1);
    expect(await count()).toBe(3);
  });

  it('keeps 200 calls apart on a pool of two', async () => {
    const { url } = server;
    const pool = await opened(
      isVersion4
        ? driver.createClient({ url, isolationPoolOptions: { max: 2 } })
        : driver.createClientPool({ url }, { minimum: 2, maximum: 2 }),
    );
    const send = (...command: string[]) => pool.sendCommand(command, { isolated: isVersion4 });
    await expectOwnContexts({ ...viaNodeRedis(pool), send });
  });

  it('retries a write that was aborted before it was sent', async () => {
    const redis = await opened(driver.createClient({ url: server.url }));
    const [signal, abortSignal] = [AbortSignal.abort(), AbortSignal.abort()];
    const options = isVersion4 ? { signal } : { abortSignal };
    const incr = () => redis.sendCommand(['INCR', 'n'], options).catch(() => {});

    expect([await calls.attemptsOf(incr), await count()]).toEqual([3, 0]);
  });

  it('sends a command that cannot be watched, and says so', async () => {
    const redis = await opened(driver.createClient({ url: server.url }));
    const key = Object.assign(Buffer.from('n'), { toString: undefined, valueOf: undefined });

    expect(await calls.retry.execute(() => redis.sendCommand(['INCR', key]))).toBe(1);
    expect(calls.retry.instruments()).toContainEqual(
      expect.objectContaining({ name: 'node-redis', state: 'failed' }),
    );
  });
});

describe('a cluster', () => {
  beforeEach(async () => {
    admin = ioredis(IOREDIS['ioredis 6'], cluster.url);
    for (let turn = 0; turn < 200; turn++) {
      if ((await admin.cluster('INFO')).includes('cluster_state:ok')) break;
      await sleep(50);
    }
    await admin.flushall();
  });

  function ioredisCluster({ Cluster }: any, options = {}) {
    const own = new Cluster([{ host: '127.0.0.1', port: cluster.port }], options);
    closeAfterTest({ close: async () => own.disconnect() });
    return own;
  }

  describe.each(Object.entries(IOREDIS))('with %s', (_, driver) => {
    it.each([false, true])(
      'keeps 200 calls apart from before it is ready (auto-pipelining: %s)',
      async (enableAutoPipelining) => {
        const own = ioredisCluster(driver, { enableAutoPipelining, lazyConnect: true });
        const send = (name: string, key: string) => own[name.toLowerCase()](key);
        await expectOwnContexts({ send } as Client);
      },
    );

    it('counts a MULTI, but neither a refused write nor a pipeline across slots', async () => {
      const own = ioredisCluster(driver);
      await admin.set('text', 'a');
      const { send, multi, pipeline } = await viaIoredis(own);

      expect(await calls.attemptsOf(() => multi(['INCR', 'n']))).toBe(1);
      expect(await calls.attemptsOf(() => send('INCR', 'text'))).toBe(3);
      expect(await calls.attemptsOf(() => pipeline(['RPOPLPUSH', 'a', 'b']))).toBe(3);
      expect(await count()).toBe(1);
    });
  });

  it.each(Object.entries(NODE_REDIS))('keeps 200 calls apart with %s', async (_, driver) => {
    const own = await opened(driver.createCluster({ rootNodes: [{ url: cluster.url }] }));
    const send = (name: string, key: string) => own[name](key);
    await expectOwnContexts({ send } as Client);
    expect(await calls.attemptsOf(() => own.multi().incr('n').exec())).toBe(1);
  });
});
