import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, createServer, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { Global, Injectable, Module, NotFoundException } from '@nestjs/common';
import { Backoff, RetryContext, RetryService } from 'nestjs-retryable';
import { Deferred, UnstorableValueError } from 'nestjs-retryable/deferred';
import type { TestServer } from '../support/server-process.js';
import { EMPTY, eventually, gate, startApp } from './queue-app.js';

const fail = (): never => {
  throw new Error('secret detail');
};
const failUntil = (attempt: number) => () => RetryContext.current()!.attempt >= attempt || fail();
const fixture = (name: string, version = 1) =>
  JSON.parse(readFileSync(new URL(`fixtures/${name}.v${version}.json`, import.meta.url), 'utf8'));

/** What `@Deferred` does on every backend. */
export function deferredContract(server: () => TestServer) {
  const start = (setup?: Parameters<typeof startApp>[1]) => startApp(server(), setup);

  it("takes commands on BullMQ's own queue straight after start-up", async () => {
    const { service } = await start({ module: { worker: false } });
    expect(await service.queue.getWaitingCount()).toBe(0);
  });

  describe('a call', () => {
    it('resolves once stored, and is run by another replica', async () => {
      const caller = await start({ module: { worker: 'false' } });
      await caller.orders.notify('order-1');
      expect(await caller.service.counts()).toEqual({ ...EMPTY, waiting: 1 });

      const worker = await start({ module: { queue: caller.queue } });
      await worker.reaches();
      expect(worker.runs.map((run) => run.args)).toEqual([['order-1']]);
      expect(caller.runs).toEqual([]);
      expect(await worker.service.queue.getJob(worker.runs[0].key)).toBeUndefined();
    });

    it('delivers its arguments as they were when given', async () => {
      const { orders, runs, reaches } = await start();
      const args = () => [
        new Date(5),
        2n ** 70n,
        Buffer.from([0, 255]),
        new Map([['a', new Set([undefined])]]),
        { text: 'nul \0 lone \ud800 \'"; DROP TABLE job' },
        undefined,
      ];
      const given: any[] = args();
      const stored = orders.notify(...given);
      given[4].text = 'changed';
      await stored;
      await reaches();
      expect(runs[0].args).toStrictEqual(args());
    });

    it('is refused, naming the argument, if one cannot be stored', async () => {
      const { orders, service } = await start({ module: { worker: false } });
      const call = orders.notify('id', { onDone() {} });
      await expect(call).rejects.toThrow(UnstorableValueError);
      await expect(call).rejects.toThrow('Orders.notify: arguments[1].onDone is a function');
      expect(await service.counts()).toEqual(EMPTY);
    });

    it('is not stored again by a retry around it', async () => {
      const { app, orders, service } = await start({ module: { worker: false } });
      const pay = () => orders.notify().then(fail);
      await expect(app.get(RetryService).execute(pay, { backoff: 0 })).rejects.toThrow('secret');
      expect(await service.counts()).toEqual({ ...EMPTY, waiting: 1 });
    });

    it('is stored once by a branch that outlives its failed attempt', async () => {
      const { app, orders, service } = await start({ module: { worker: false } });
      const repeated = gate();
      let straggler;
      const pay = ({ attempt }) => {
        if (attempt > 1) return orders.notify();
        straggler = repeated.opened.then(() => orders.notify());
        throw new Error('the other branch');
      };
      await app.get(RetryService).execute(pay, { backoff: 0 });
      repeated.open();
      await expect(straggler).rejects.toThrow('another attempt');
      expect(await service.counts()).toEqual({ ...EMPTY, waiting: 1 });
    });

    it('is not stored by a timed-out attempt that has been repeated', async () => {
      const { app, orders, service } = await start({ module: { worker: false } });
      const repeated = gate();
      let straggler;
      await app.get(RetryService).execute(
        ({ attempt }) => {
          if (attempt === 1) return (straggler = repeated.opened.then(() => orders.notify()));
          straggler.catch(() => {});
          repeated.open();
          return undefined;
        },
        { attemptTimeout: 20, backoff: 0 },
      );
      await expect(straggler).rejects.toThrow('timed out');
      expect(await service.counts()).toEqual(EMPTY);
    });

    it('is not stored by a timed-out attempt of a job that has gone back to the queue', async () => {
      const repeated = gate();
      const refusals: unknown[] = [];
      const { orders, runs, reaches } = await start({
        deferred: { attemptTimeout: 20, backoff: 0 },
        work: (role) => {
          if (role === 'child' || runs.length > 1) return repeated.open();
          return repeated.opened.then(() => orders.notify('child')).catch((e) => refusals.push(e));
        },
      });
      await orders.notify('parent');
      await reaches();
      expect(refusals).toMatchObject([{ name: 'AttemptTimeoutError' }]);
      expect(runs.map((run) => run.args[0])).not.toContain('child');
    });

    it('made by a job has the same key when that job runs again', async () => {
      const { orders, service, runs, deadLetter, reaches } = await start({
        work: async (role) => {
          if (role !== 'parent') return;
          for (const child of ['twin', 'twin', 'other']) await orders.notify(child);
          fail();
        },
      });
      const children = () => new Set(runs.filter((r) => r.args[0] !== 'parent').map((r) => r.key));
      await orders.notify('parent');
      await service.retry((await deadLetter()).id);
      await reaches({ deadLetters: 1 });
      expect([runs.length, children().size]).toEqual([8, 3]);
      for (const key of children()) expect(key).toMatch(/^\w{8}-\w{4}-8\w{3}-8\w{3}-\w{12}$/);

      await orders.notify('parent');
      await reaches({ deadLetters: 2 });
      expect(children().size).toBe(6);
    });

    it('can be made during boot, before the queue has its options', async () => {
      const called = gate();
      const received: string[] = [];
      @Injectable()
      class Receipts {
        @Deferred()
        async send(to: string) {
          received.push(to);
        }
      }
      const useFactory = (receipts: Receipts) => {
        const stored = receipts.send('early');
        called.open();
        return stored;
      };
      const { reaches } = await start({
        providers: [Receipts, { provide: 'warm-up', inject: [Receipts], useFactory }],
        optionsAfter: called.opened,
      });
      await reaches();
      expect(received).toEqual(['early']);
    });

    it("made by a start-up hook runs only after the app's last one", async () => {
      const order: string[] = [];
      @Injectable()
      class Cache {
        @Deferred()
        async refresh() {
          order.push('job');
        }
        async onApplicationBootstrap() {
          await this.refresh();
          await sleep(200);
          order.push('started');
        }
      }
      await (await start({ providers: [Cache] })).reaches();
      expect(order).toEqual(['started', 'job']);
    });

    it("outlives its caller's deadline", async () => {
      let remainingMs: unknown = 'not run';
      const { app, orders, reaches } = await start({
        work: () => (remainingMs = RetryContext.current()!.remainingMs),
      });
      let refund;
      const call = app
        .get(RetryService)
        .execute(({ signal }) => (refund = once(signal, 'abort').then(() => orders.notify())), {
          totalTimeout: 20,
        });
      await expect(call).rejects.toThrow('deadline');
      await refund;
      await reaches();
      expect(remainingMs).toBeUndefined();
    });
  });

  describe('attempts', () => {
    it('share one key, wait as the policy says, and show in the metrics', async () => {
      const { orders, runs, reaches, metrics } = await start({
        deferred: 'orders',
        retry: { policies: { orders: { backoff: Backoff.linear(40) } } },
        work: failUntil(3),
      });
      await orders.notify();
      await reaches();
      expect(runs.map((run) => run.attempt)).toEqual([1, 2, 3]);
      expect(new Set(runs.map((run) => run.key)).size).toBe(1);
      expect(runs[2].at - runs[1].at).toBeGreaterThanOrEqual(80);
      expect(metrics.get('Orders.notify')).toMatchObject({
        calls: 1,
        attempts: 3,
        retries: 2,
        successesAfterRetry: 1,
        inFlight: 0,
        duration: { count: 1 },
      });
    });

    it('build each decorrelated wait on the one before', async () => {
      const { orders, events, reaches } = await start({
        deferred: { backoff: Backoff.decorrelated(2) },
        work: failUntil(4),
      });
      const random = jest.spyOn(Math, 'random').mockReturnValue(0.999);
      await orders.notify();
      await reaches().finally(() => random.mockRestore());
      const waits = events.filter(({ type }) => type === 'retry');
      expect(waits.map(({ waitMs }) => Math.round(waitMs))).toEqual([6, 18, 54]);
    });

    it('wait from 1 s to 1 h by default', async () => {
      const { orders, events, service, reaches } = await start({ deferred: {}, work: fail });
      await orders.notify();
      const waits = () => events.filter(({ type }) => type === 'retry').map(({ waitMs }) => waitMs);
      while (waits().length < 15) {
        await reaches({ delayed: 1 });
        await service.queue.promoteJobs();
      }
      for (const share of [waits()[0] / 1000, waits()[14] / 3_600_000]) {
        expect(share).toBeGreaterThanOrEqual(0.5);
        expect(share).toBeLessThanOrEqual(1);
      }
    });

    it("number 30 by default, whatever forRoot's defaults and the budget say", async () => {
      const { orders, deadLetter } = await start({
        deferred: { backoff: 0, policy: 'thrifty' },
        retry: {
          defaults: { maxAttempts: 2 },
          policies: { thrifty: { budget: { burst: 1, perSecond: 0.01 } } },
        },
        work: fail,
      });
      await orders.notify();
      expect(await deadLetter()).toMatchObject({ attempts: 30, reason: 'exhausted' });
    });

    it('go on from where another replica left off', async () => {
      const first = await start({ deferred: { backoff: '1h' }, work: fail });
      await first.orders.notify();
      await first.reaches({ delayed: 1 });
      await first.close();

      const second = await start({ module: { queue: first.queue } });
      await eventually(() => second.service.queue.promoteJobs());
      await second.reaches();
      expect(second.runs).toMatchObject([{ attempt: 2, key: first.runs[0].key }]);
    });

    it('wait out a flag and a long Retry-After in the queue', async () => {
      const headers = { 'retry-after': '7200', 'retry-not-allowed': 'true' };
      const { orders, reaches, service } = await start({
        work: () => Promise.reject({ response: { status: 503, headers } }),
      });
      await orders.notify();
      await reaches({ delayed: 1 });
      expect((await service.queue.getDelayed())[0].delay).toBe(7_200_000);
    });

    it('hold the calls beneath them to one attempt', async () => {
      let inner = 0;
      const { app, orders, deadLetter } = await start({
        deferred: { maxAttempts: 2, backoff: 0 },
        work: () => app.get(RetryService).execute(() => ++inner && fail(), { backoff: 0 }),
      });
      await orders.notify();
      await deadLetter();
      expect(inner).toBe(2);
    });

    it('free the connection of a response that they left unread, the last one too', async () => {
      const callee = createServer((_, response) => response.writeHead(503).end('x'.repeat(2e6)));
      await once(callee.listen(0, '127.0.0.1'), 'listening');
      const { port } = callee.address() as { port: number };
      const agent = new Agent({ keepAlive: true, maxSockets: 1 });
      try {
        const { orders, deadLetter } = await start({
          deferred: { backoff: 1, maxAttempts: 3 },
          async work() {
            const [response] = await once(get({ host: '127.0.0.1', port, agent }), 'response');
            throw Object.assign(new Error('Unavailable'), { response });
          },
        });
        await orders.notify();
        expect(await deadLetter()).toMatchObject({ attempts: 3, reason: 'exhausted' });
        await eventually(() => expect(Object.keys(agent.sockets)).toEqual([]));
      } finally {
        agent.destroy();
        callee.close();
      }
    });

    it('call onRetry on the worker, and a fallback after the last', async () => {
      const calls: unknown[] = [];
      const { orders, deadLetter } = await start({
        deferred: {
          backoff: 1,
          maxAttempts: 3,
          onRetry: ({ attempt }) => sleep(5).then(() => calls.push(attempt)),
          fallback: (_error, id) => sleep(5).then(() => calls.push(id)),
        },
        work: fail,
      });
      await orders.notify('order-1');
      expect(await deadLetter()).toMatchObject({ attempts: 3, reason: 'exhausted' });
      expect(calls).toEqual([1, 2, 'order-1']);
    });

    it('are not used up by a refusal', async () => {
      const { app, orders, runs, events, reaches } = await start({
        deferred: { maxAttempts: 1, backoff: 1, dependency: 'orders' },
      });
      app.get(RetryService).forceOpen('orders');
      await orders.notify();
      await eventually(() => expect(events.filter((e) => e.type === 'retry')[1]).toBeDefined());
      app.get(RetryService).release('orders');
      await reaches();
      expect(runs).toMatchObject([{ attempt: 1 }]);
    });

    it('are asked for less often as a refused job grows old', async () => {
      const { app, service, reaches } = await start({
        deferred: { backoff: 1, dependency: 'orders' },
      });
      app.get(RetryService).forceOpen('orders');
      await service.counts();
      const { name, data } = fixture('waiting-job');
      await service.queue.add(name, data, { timestamp: Date.now() - 3_600_000 });
      await reaches({ delayed: 1 });
      const [{ delay }] = await service.queue.getDelayed();
      expect(delay).toBeGreaterThanOrEqual(30_000);
      expect(delay).toBeLessThanOrEqual(60_000);
    });

    it('end with totalTimeout, which counts from the call', async () => {
      const deferred = { totalTimeout: 30 };
      const caller = await start({ deferred, module: { worker: false } });
      await caller.orders.notify();
      await sleep(40);
      const worker = await start({ deferred, module: { queue: caller.queue } });
      const { id, ...letter } = await worker.deadLetter();
      expect(letter).toMatchObject({ reason: 'deadline', attempts: 0 });
      await worker.close();

      await sleep(1000);
      await caller.service.retry(id);
      const patient = await start({
        deferred: { totalTimeout: 1000 },
        module: { queue: caller.queue },
      });
      await patient.reaches();
      expect(patient.runs).toHaveLength(1);
    });

    it('run no more at once than concurrency', async () => {
      const { opened, open } = gate();
      const { orders, reaches } = await start({ module: { concurrency: '2' }, work: () => opened });
      await Promise.all([orders.notify(), orders.notify(), orders.notify()]);
      await reaches({ active: 2, waiting: 1 });
      open();
      await reaches();
    });
  });

  describe('a dead letter', () => {
    it('keeps the arguments and last error, and is announced without them', async () => {
      const { orders, runs, events, logs, deadLetter } = await start({
        work: () => Promise.reject(new NotFoundException('secret \0 \ud800 detail')),
      });
      await orders.notify('secret argument');
      const letter = await deadLetter();
      expect(letter).toEqual({
        id: runs[0].key,
        name: 'Orders.notify',
        args: ['secret argument'],
        attempts: 1,
        reason: 'notRetryable',
        error: {
          name: 'NotFoundException',
          status: 404,
          message: 'secret \0 \ud800 detail',
          stack: expect.stringContaining('contract.ts'),
        },
        calledAt: expect.any(Date),
        failedAt: expect.any(Date),
      });
      await eventually(() =>
        expect(events).toContainEqual({
          type: 'deadLetter',
          method: 'Orders.notify',
          jobId: letter.id,
          attempts: 1,
          reason: 'notRetryable',
          error: { name: 'NotFoundException', status: 404 },
        }),
      );
      expect(logs.join()).toContain(`Orders.notify left the dead letter ${letter.id}`);
      expect(logs.join()).toContain(
        '404). See nestjs-retryable/docs/why-not-retried.md#notretryable',
      );
      expect(JSON.stringify([events, logs])).not.toContain('secret');
    });

    it('gets a few lines of the log, however many there are', async () => {
      const { orders, service, logs } = await start({ deferred: { maxAttempts: 1 }, work: fail });
      for (let n = 0; n < 12; n++) await orders.notify();
      await eventually(async () => expect((await service.counts()).deadLetters).toBe(12));
      expect(logs.filter((line) => line.includes('left the dead letter')).length).toBeLessThan(12);
    });

    it('comes of whatever was thrown, after the fallback has run', async () => {
      const fallbacks: unknown[] = [];
      const { orders, deadLetter } = await start({
        deferred: { maxAttempts: 2, backoff: 0, fallback: (...given) => fallbacks.push(given) },
        work: () => Promise.reject(undefined),
      });
      await orders.notify('order-1');
      expect(await deadLetter()).toMatchObject({ attempts: 2, error: { message: 'undefined' } });
      expect(fallbacks).toEqual([[undefined, 'order-1']]);
    });

    it("comes of an unanswered POST, unless it carried the job's key", async () => {
      const target = createServer((request) => request.socket.destroy()).listen(0, '127.0.0.1');
      await once(target.unref(), 'listening');
      const url = `http://127.0.0.1:${(target.address() as any).port}`;
      const { default: axios } = await import('axios');
      const { orders, service, reaches } = await start({
        deferred: { maxAttempts: 3, backoff: 0 },
        work: (keyed) => {
          const headers = keyed
            ? { 'Idempotency-Key': RetryContext.current()!.idempotencyKey }
            : {};
          return axios.post(url, {}, { headers, proxy: false });
        },
      });
      await orders.notify(false);
      await reaches({ deadLetters: 1 });
      await orders.notify(true);
      await reaches({ deadLetters: 2 }).finally(() => target.close());
      expect(await service.deadLetters()).toMatchObject([
        { args: [true], reason: 'exhausted', attempts: 3 },
        { args: [false], reason: 'unsafeWrite', attempts: 1 },
      ]);
      expect(await service.deadLetters({ offset: '1', limit: 1 })).toMatchObject([
        { args: [false] },
      ]);
    });

    it('can be sent back with its key and all its attempts, or removed', async () => {
      const { orders, service, runs, deadLetter } = await start({
        deferred: { maxAttempts: 2, backoff: 0 },
        work: fail,
      });
      await orders.notify();
      const { id } = await deadLetter();
      expect(await service.retry(id)).toBe(true);
      await deadLetter();
      expect(runs).toMatchObject([1, 2, 1, 2].map((attempt) => ({ attempt, key: id })));

      expect(await service.remove(` ${id.toUpperCase()} `)).toBe(true);
      expect(await service.counts()).toEqual(EMPTY);
      expect([await service.retry(id), await service.remove(id)]).toEqual([false, false]);
    });

    it('is all that retry() acts on, and remove() spares a running job', async () => {
      const { opened, open } = gate();
      const { orders, service, runs, reaches } = await start({
        module: { concurrency: 1 },
        work: () => opened,
      });
      await Promise.all([orders.notify(), orders.notify()]);
      const { key } = await eventually(() => ({ key: runs[0].key }));
      for (const id of [key, 'wait', 'meta', 'nul\0']) {
        expect([await service.retry(id), await service.remove(id)]).toEqual([false, false]);
      }
      await reaches({ active: 1, waiting: 1 });
      open();
    });
  });

  describe('stored jobs', () => {
    /** Puts a record into a new queue by way of BullMQ alone. */
    async function plant(record, state: 'due' | 'failed', context?: object) {
      const { id, name, timestamp, data, failedReason } = record;
      const { service, queue } = await start({ module: { worker: false } });
      await service.counts();
      const job = await service.queue.add(name, data, { jobId: id, timestamp });
      const { backend, scripts, client } = service.queue as any;
      Object.assign(service.queue.opts, { lockDuration: 30_000 });
      await (backend ? backend.moveToActive('token') : scripts.moveToActive(await client, 'token'));
      await (state === 'failed'
        ? job.moveToFailed(new Error(failedReason), 'token')
        : (backend ?? scripts).moveToDelayed(id, Date.now(), 0, 'token', {
            fieldsToUpdate: { failedReason },
          }));
      return start({ module: { queue, context } });
    }

    it('opens a waiting job of format version 1', async () => {
      const record = fixture('waiting-job');
      const { runs, reaches } = await plant(record, 'due');
      await reaches();
      expect(runs).toMatchObject([
        {
          args: ['order-7', { paidAt: new Date('2026-01-01'), cents: 1999n }],
          attempt: 5,
          key: record.id,
        },
      ]);
    });

    it('opens a dead letter of format version 1', async () => {
      const record = fixture('dead-letter');
      const { service, runs, deadLetter, reaches } = await plant(record, 'failed');
      const args = ['order-8', Buffer.from('receipt')];
      expect(await deadLetter()).toMatchObject({
        id: record.id,
        args,
        attempts: 2,
        reason: 'notRetryable',
        error: { name: 'NotFoundException', status: 404, message: 'No such order' },
        calledAt: new Date('2026-01-01'),
      });
      await service.retry(record.id);
      await reaches();
      expect(runs).toMatchObject([{ args, attempt: 1 }]);
    });

    it('writes format version 1', async () => {
      const { orders, service } = await start({ module: { worker: false } });
      await orders.notify('order-7', { paidAt: new Date('2026-01-01'), cents: 1999n });
      const { name, data } = fixture('waiting-job');
      expect(await service.queue.getWaiting()).toMatchObject([{ name, data }]);
    });

    describe('of format version 2', () => {
      const tenant = { tenant: 'acme', since: new Date('2026-01-01') };
      const keeping = (restored: unknown[]) => ({
        save: () => tenant,
        restore: (data, run) => (restored.push(data), run()),
      });

      it('opens a waiting job', async () => {
        const [record, restored] = [fixture('waiting-job', 2), []];
        const { runs, reaches } = await plant(record, 'due', keeping(restored));
        await reaches();
        expect(runs).toMatchObject([{ args: ['order-9'], attempt: 5, key: record.id }]);
        expect(restored).toEqual([tenant]);
      });

      it('opens a dead letter', async () => {
        const [record, restored] = [fixture('dead-letter', 2), []];
        const { service, deadLetter, reaches } = await plant(record, 'failed', keeping(restored));
        expect(await deadLetter()).toMatchObject({ args: ['order-10'], reason: 'notRetryable' });
        await service.retry(record.id);
        await reaches();
        expect(restored).toEqual([tenant]);
      });

      it('writes it for a call with a context', async () => {
        const { orders, service } = await start({
          module: { worker: false, context: keeping([]) },
        });
        await orders.notify('order-9');
        const { trace: _trace, ...data } = fixture('waiting-job', 2).data;
        expect(await service.queue.getWaiting()).toMatchObject([{ data }]);
      });
    });

    it('leaves a job of an unknown version as it is, and says so', async () => {
      const { service, runs, logs, reaches } = await start();
      await service.counts();
      const data = { v: 3, args: '[[1,[]]]' };
      const { id } = await service.queue.add('Orders.notify', data, { jobId: randomUUID() });
      await reaches({ delayed: 1 });
      expect(await service.queue.getJob(id!)).toMatchObject({ data, attemptsMade: 0 });
      expect(runs).toEqual([]);
      expect(logs.join()).toContain(`Job ${id} is left for another worker: its format`);
    });

    it('leaves a job of an unknown name for a worker that knows it', async () => {
      const caller = await start({ deferred: { name: 'order paid' }, module: { worker: false } });
      const module = { queue: caller.queue };
      await caller.orders.notify('order-1');
      const old = await start({ module });
      await eventually(() => expect(old.logs.join()).toContain('is named "order paid"'));
      await old.close();

      const received: string[] = [];
      @Injectable()
      class Renamed {
        @Deferred({ name: 'order paid', maxAttempts: 1 })
        async markPaid(id: string) {
          received.push(`${id}, attempt ${RetryContext.current()!.attempt}`);
        }
      }
      await (await start({ module, providers: [Renamed] })).reaches();
      expect(received).toEqual(['order-1, attempt 1']);
      expect(old.runs).toEqual([]);
    });

    it('keeps a damaged job as a dead letter', async () => {
      const { service, deadLetter } = await start();
      await service.counts();
      await service.queue.add('Orders.notify', { v: 1, args: '[[1,' }, { jobId: randomUUID() });
      expect(await deadLetter()).toMatchObject({ reason: 'unreadable', args: undefined });
    });
  });

  describe('app.close()', () => {
    it('takes no new job, finishes the running one, runs other hooks, then disconnects', async () => {
      const { opened, open } = gate();
      const order: string[] = [];
      @Module({})
      class Database {
        async onModuleDestroy() {
          order.push('database closed');
          await orders.notify('from a hook');
        }
      }
      const { orders, close, queue, runs } = await start({
        imports: [Database],
        work: () => opened.then(() => order.push('job finished')),
      });
      await orders.notify('running');
      await eventually(() => expect(runs).toHaveLength(1));
      const closed = close();
      await orders.notify('while closing');
      open();
      await closed;
      expect(order).toEqual(['job finished', 'database closed']);
      expect(runs).toHaveLength(1);

      const next = await start({ module: { queue } });
      await next.reaches();
      expect(new Set(next.runs.map((run) => `${run.args[0]} #${run.attempt}`))).toEqual(
        new Set(['while closing #1', 'from a hook #1']),
      );
    });

    it('throws nothing, at whatever step of connecting it finds the worker', async () => {
      for (let turns = 0; turns < 20; turns++) {
        const { close } = await start();
        for (let turn = 0; turn < turns % 5; turn++) await new Promise(setImmediate);
        await expect(close()).resolves.toBeUndefined();
      }
    });

    it("lets a global module's last hook store a job", async () => {
      @Global()
      @Module({})
      class Audit {
        async onApplicationShutdown() {
          await first.orders.notify('last');
        }
      }
      const first = await start({ imports: [Audit] });
      await first.close();
      const next = await start({ module: { queue: first.queue } });
      await next.reaches();
      expect(next.runs).toMatchObject([{ args: ['last'] }]);
    });

    it('aborts a job that outlasts the limit, and hands it back', async () => {
      let signal!: AbortSignal;
      const first = await start({
        module: { shutdownTimeout: 20 },
        work: () => new Promise(() => (signal = RetryContext.current()!.signal)),
      });
      await first.orders.notify();
      await eventually(() => expect(signal).toBeDefined());
      await first.close();
      expect(signal.aborted).toBe(true);

      const second = await start({ module: { queue: first.queue } });
      await second.reaches();
      expect(second.runs).toMatchObject([{ key: first.runs[0].key }]);
    });

    it('does not hand back a job that it aborts after an unsafe write', async () => {
      const first = await start({
        deferred: { idempotent: false },
        module: { shutdownTimeout: 0 },
        work: () => gate().opened,
      });
      await first.orders.notify();
      await eventually(() => expect(first.runs).toHaveLength(1));
      await first.close();
      const second = await start({ module: { queue: first.queue } });
      expect(await second.deadLetter()).toMatchObject({ reason: 'unsafeWrite' });
    });

    it('hands back an idempotent: false job that it had counted but not begun', async () => {
      const setup = { deferred: { idempotent: false }, module: { shutdownTimeout: 0 } };
      const first = await start(setup);
      const { opened, open } = gate();
      await first.service.counts();
      const job = Object.getPrototypeOf(await first.service.queue.add('other', {}, { delay: 1e6 }));
      const extendLock = Reflect.get(job, 'extendLock');
      const renewal = jest.spyOn(job, 'extendLock').mockImplementation(function (
        this: unknown,
        ...args
      ) {
        return opened.then(() => extendLock.apply(this, args));
      });
      await first.orders.notify();
      await eventually(() => expect(renewal).toHaveBeenCalled());
      const closed = first.close();
      await sleep(300);
      open();
      await closed;
      renewal.mockRestore();

      const second = await start({ ...setup, module: { queue: first.queue } });
      await second.reaches({ delayed: 1 });
      expect([first.runs.length, second.runs.length]).toEqual([0, 1]);
    });

    it.each([
      ['itself', { bulkhead: { maxConcurrent: 1, maxQueue: 1 } }, {}],
      ['in a call beneath', {}, { bulkhead: { maxConcurrent: 1, maxQueue: 1 } }],
    ])('hands back a job that waits for a slot %s', async (_, deferred, inner) => {
      const { opened, open } = gate();
      const first = await start({
        deferred,
        work: () => first.app.get(RetryService).execute(() => opened, { name: 'inner', ...inner }),
      });
      await Promise.all([first.orders.notify(), first.orders.notify()]);
      await eventually(() => expect(first.metrics.get('Orders.notify').inFlight).toBe(2));
      const closed = first.close();
      await eventually(() => expect(first.metrics.get('Orders.notify').inFlight).toBe(1));
      open();
      await closed;
      const second = await start({ module: { queue: first.queue } });
      await second.reaches();
      expect(second.runs).toHaveLength(1);
    });
  });
}
