import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { closeAfterTest } from '../support/apps.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { startFreezableProxy } from './freezable-proxy.js';
import { connectionTo, eventually, gate, startApp } from './queue-app.js';
import { onRealBackends } from './real-backends.js';
import { startWorker } from './worker-processes.js';

const atMostOnce = { idempotent: false };

async function startCaller(server: TestServer) {
  const caller = await startApp(server, { module: { worker: false } });
  return { ...caller, module: { queue: caller.queue, ...connectionTo(server), lease: '1s' } };
}

onRealBackends('a stall', (server) => {
  it('ten times over ends only the job that kills its worker, which can be sent back', async () => {
    const { orders, module, service } = await startCaller(server());
    for (const job of ['slow', 'slow', 'crash soon', 'slow', 'slow']) await orders.notify(job);
    for (let crashes = 0; crashes < 10; crashes++) {
      expect(await startWorker(module).exited).toBe('SIGKILL');
    }
    const survivor = await startApp(server(), { module });
    const { id, ...letter } = await survivor.deadLetter();
    expect(letter).toMatchObject({ reason: 'stalled', args: ['crash soon'] });
    expect(survivor.runs).toEqual([]);
    await eventually(() => expect(survivor.events).toMatchObject([{ type: 'deadLetter' }]));

    await service.retry(id);
    await survivor.reaches();
    expect(survivor.runs).toMatchObject([{ key: id }]);
  }, 180_000);

  it('by a kill ends a job that is idempotent: false, until it is sent back', async () => {
    const { orders, module, service } = await startCaller(server());
    await orders.notify('crash');
    expect(await startWorker(module, undefined, atMostOnce).exited).toBe('SIGKILL');
    const survivor = await startApp(server(), { module, deferred: atMostOnce });
    await eventually(() => expect(survivor.runs.length + survivor.events.length).not.toBe(0));
    expect(survivor.runs).toEqual([]);
    const { id, ...letter } = await survivor.deadLetter();
    expect(letter).toMatchObject({ reason: 'unsafeWrite', attempts: 1 });

    await service.retry(id);
    await survivor.reaches();
    expect(survivor.runs).toMatchObject([{ key: id, attempt: 1 }]);
  });

  it('by a lost connection ends a job that is idempotent: false', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(server()));
    const cutOff = await startApp(proxy.server, {
      deferred: atMostOnce,
      module: { lease: '1s' },
      work: () => proxy.freeze(),
    });
    const module = { queue: cutOff.queue, lease: '1s' };
    await (await startApp(server(), { module: { ...module, worker: false } })).orders.notify();
    await eventually(() => expect(cutOff.runs).toHaveLength(1));
    const other = await startApp(server(), { deferred: atMostOnce, module });
    await eventually(async () =>
      expect(await other.service.counts()).toMatchObject({ active: 0, waiting: 0 }),
    );
    proxy.thaw();
    expect(other.runs).toEqual([]);
    expect(await other.deadLetter()).toMatchObject({ reason: 'unsafeWrite' });
  });
});

describe('a job with stalls on its record', () => {
  let server: TestServer;
  beforeAll(async () => {
    server = await startRedis();
  });
  afterAll(() => server.stop());

  /** Stores jobs with these fields of BullMQ's, and then starts a worker. */
  async function startWith(jobs: Record<string, object>, setup: Parameters<typeof startApp>[1]) {
    const { orders, service, module } = await startCaller(server);
    for (const name of Object.keys(jobs)) await orders.notify(name);
    const redis = new Redis(server.url);
    for (const { id, data } of await service.queue.getWaiting()) {
      const [, fields] = Object.entries(jobs).find(([name]) => data.args.includes(name))!;
      await redis.hset(service.queue.toKey(id!), fields);
    }
    await redis.quit();
    return startApp(server, { ...setup, module });
  }
  // BullMQ renamed the field in 5.49.
  const stalled = (times: number) => ({ stc: times, stalledCounter: times });

  it('runs beside others after one, and alone after two', async () => {
    const running = new Set<string>();
    const met: string[] = [];
    const { reaches, runs } = await startWith(
      {
        once: stalled(1),
        fresh: stalled(0),
        twice: stalled(2),
        often: stalled(5),
        last: stalled(0),
      },
      {
        async work(name) {
          if (running.add(name).size > 1) met.push(...running);
          await sleep(100);
          running.delete(name);
        },
      },
    );
    await reaches();
    expect(runs).toHaveLength(5);
    expect(new Set(met)).toEqual(new Set(['once', 'fresh']));
  });

  it('neither waits for good for a job that hangs, nor holds up others when it hangs', async () => {
    const { opened, open } = gate();
    const { runs } = await startWith(
      { early: stalled(0), suspect: stalled(2), late: stalled(0) },
      { work: () => opened },
    );
    await eventually(() => expect(runs).toHaveLength(3)).finally(open);
  });

  it('runs if it had never begun, though it is idempotent: false', async () => {
    const { reaches, runs } = await startWith({ fetched: stalled(1) }, { deferred: atMostOnce });
    await reaches();
    expect(runs).toHaveLength(1);
  });

  it.each([
    ['name', { ...stalled(2), name: 'Orders.renamed' }],
    ['format', { data: '{"v":2}' }],
  ])('is left as it was by a worker that does not know its %s', async (_, unknown) => {
    const { reaches, service } = await startWith({ unknown }, { deferred: atMostOnce });
    for (let looks = 0; looks < 10; looks++) {
      await reaches({ delayed: 1 }, 5000);
      await service.queue.promoteJobs();
    }
    await reaches({ delayed: 1 }, 5000);
  });

  it('runs though another replica has marked it to fail for them', async () => {
    const marked = { ...stalled(10), defa: 'job stalled more than allowable limit' };
    const { reaches, runs } = await startWith({ marked }, {});
    await reaches({}, 5000);
    expect(runs).toHaveLength(1);
  });
});
