import { setTimeout as sleep } from 'node:timers/promises';
import { NotFoundException } from '@nestjs/common';
import { ClsModule, ClsServiceManager } from 'nestjs-cls';
import { RetryContext } from 'nestjs-retryable';
import { startPglite } from '../support/pglite-server.js';
import { EMPTY, eventually, gate, startApp, type QueueServer } from './queue-app.js';

let server: QueueServer;
beforeAll(async () => {
  server = { ...(await startPglite()), options: { pollInterval: 25 } };
}, 120_000);
afterAll(() => server.stop());

const cls = ClsServiceManager.getClsService();
const tenant = () => cls.get<string | undefined>('tenant');
const asTenant = <T>(tenant: string, work: () => T) => cls.runWith({ tenant } as never, work);
const tenants = { save: tenant, restore: asTenant };

const start = (context?: object, setup: Parameters<typeof startApp>[1] = {}) =>
  startApp(server, {
    ...setup,
    imports: [ClsModule.forRoot()],
    module: { context, ...setup.module },
  });
const fail = () => Promise.reject(new Error('Down'));

describe('a tenant of nestjs-cls', () => {
  it('reaches each attempt of its own job, and the fallback', async () => {
    const seen: Record<string, unknown[]> = { a: [], b: [], c: [] };
    const note = (order: string) => sleep(1).then(() => void seen[order].push(tenant()));
    const { orders, reaches } = await start(tenants, {
      deferred: { maxAttempts: 3, backoff: 1, fallback: (_error, order) => note(order) },
      work: (order) => note(order).then(fail),
    });
    await Promise.all([
      asTenant('acme', () => orders.notify('a')),
      asTenant('globex', () => orders.notify('b')),
      orders.notify('c'),
    ]);
    await reaches({ deadLetters: 3 });
    expect(seen).toEqual({
      a: Array(4).fill('acme'),
      b: Array(4).fill('globex'),
      c: Array(4).fill(undefined),
    });
  });

  it('goes on to a job that the job defers', async () => {
    const seen: unknown[] = [];
    const { orders, reaches } = await start(tenants, {
      work: (step) => (seen.push(tenant()), step === 1 && orders.notify(2)),
    });
    await asTenant('acme', () => orders.notify(1));
    await reaches();
    expect(seen).toEqual(['acme', 'acme']);
  });

  it('stays with a dead letter, whoever sends that back', async () => {
    const seen: unknown[] = [];
    const { orders, service, deadLetter, reaches } = await start(tenants, {
      work: () => seen.push(tenant()) === 1 && Promise.reject(new NotFoundException()),
    });
    await asTenant('acme', () => orders.notify());
    const { id } = await deadLetter();
    await asTenant('operator', () => service.retry(id));
    await reaches();
    expect(seen).toEqual(['acme', 'acme']);
  });

  it('keeps its job from a worker with no context, which runs the others', async () => {
    const caller = await start(tenants, { module: { worker: false } });
    const module = { queue: caller.queue };
    await asTenant('acme', () => caller.orders.notify('with'));
    await caller.orders.notify('without');
    const unaware = await start(undefined, { module });
    await unaware.reaches({ delayed: 1 });
    await unaware.close();
    expect(unaware.runs).toMatchObject([{ args: ['without'] }]);
    expect(unaware.logs.join()).toContain('is left for another worker: it has a context');

    const aware = await start(tenants, { module });
    await aware.reaches();
    expect(aware.runs).toMatchObject([{ args: ['with'], attempt: 1 }]);
  });
});

describe('save', () => {
  it.each([
    [
      'throws',
      () => {
        throw new Error('No tenant');
      },
      'No tenant',
    ],
    ['gives a function', () => ({ load() {} }), 'Orders.notify: context.save().load'],
    ['gives a promise', async () => 'acme', 'Orders.notify: context.save() returned a promise'],
    ['rejects', fail, 'Orders.notify: context.save() returned a promise'],
  ])('rejects the call if it %s, and nothing is stored', async (_, save, message) => {
    const { orders, service } = await start({ ...tenants, save }, { module: { worker: false } });
    await expect(orders.notify()).rejects.toThrow(message);
    expect(await service.counts()).toEqual(EMPTY);
  });

  it.each([0, '', false, null])('has %j restored like any other data', async (data) => {
    const restored: unknown[] = [];
    const restore = (given, run) => (restored.push(given), run());
    const { orders, reaches } = await start({ save: () => data, restore });
    await orders.notify();
    await reaches();
    expect(restored).toEqual([data]);
  });
});

describe('restore', () => {
  async function callWith(restore: (data, run) => unknown, setup?: Parameters<typeof start>[1]) {
    const app = await start({ save: () => 'acme', restore }, setup);
    await app.orders.notify();
    return app;
  }
  const twice = { maxAttempts: 2, backoff: 1 };

  it.each([
    [
      'throws',
      () => {
        throw new Error('Down');
      },
    ],
    ['rejects', fail],
  ])('fails the attempt if it %s', async (_, failing) => {
    const { runs, reaches } = await callWith((_data, run) =>
      RetryContext.current()!.attempt === 1 ? failing() : run(),
    );
    await reaches();
    expect(runs).toMatchObject([{ attempt: 2 }]);
  });

  it('makes a dead letter if it does not call run, and a late run does nothing', async () => {
    let run!: () => Promise<void>;
    const { runs, deadLetter } = await callWith((_data, given) => void (run = given));
    expect(await deadLetter()).toMatchObject({
      attempts: 1,
      error: { message: expect.stringContaining('context.restore did not call run') },
    });
    await run();
    expect(runs).toEqual([]);
  });

  it.each([
    ['drops the promise of run', (_data, run) => void run()],
    ['swallows the error of run', (_data, run) => run().catch(() => {})],
  ])('does not have a failed job pass for done if it %s', async (_, restore) => {
    const work = () => sleep(5).then(fail);
    const { deadLetter } = await callWith(restore, { work, deferred: twice });
    expect(await deadLetter()).toMatchObject({ attempts: 2, error: { message: 'Down' } });
  });

  it('does not end the attempt while the method runs, if it fails meanwhile', async () => {
    const { open, opened } = gate();
    const { runs, deadLetter } = await callWith((_data, run) => (void run(), fail()), {
      work: () => opened,
      deferred: twice,
    });
    await eventually(() => expect(runs).not.toEqual([]));
    await sleep(300);
    const runsMeanwhile = runs.length;
    open();
    expect(await deadLetter()).toMatchObject({ attempts: 2 });
    expect(runsMeanwhile).toBe(1);
  });

  it("leaves the method's result to retryOnResult", async () => {
    const results: unknown[] = [];
    const retryOnResult = (result) => results.push(result) === 1;
    const { reaches } = await callWith(asTenant, {
      deferred: { retryOnResult, backoff: 1 },
      work: () => 'pending',
    });
    await reaches();
    expect(results).toEqual(['pending', 'pending']);
  });

  it('is not given a damaged context', async () => {
    const { service, runs, deadLetter } = await start(tenants);
    await service.counts();
    await service.queue.add('Orders.notify', { v: 2, args: '[[1,[]]]', context: '[[' });
    expect(await deadLetter()).toMatchObject({ reason: 'unreadable', args: [] });
    expect(runs).toEqual([]);
  });
});

it.each([
  [{ save: tenant }, 'context.restore'],
  [{ restore: asTenant }, 'context.save'],
  [tenant, 'context'],
])('refuses a context that lacks a function, at start-up', async (context, option) => {
  await expect(start(context)).rejects.toThrow(`DeferredRetryModule: ${option} `);
});
