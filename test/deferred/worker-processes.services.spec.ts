import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { closeAfterTest } from '../support/apps.js';
import { startFlappingOrders } from './flapping-orders.js';
import { connectionTo, startApp } from './queue-app.js';
import { onRealBackends } from './real-backends.js';
import { startWorker, startWorkerWith } from './worker-processes.js';

function seededRandom() {
  const thousandths = fc.sample(fc.noBias(fc.nat(999)), { seed: 5, numRuns: 10_007 });
  let next = 0;
  return () => thousandths[next++ % thousandths.length] / 1000;
}

const times = <T>(length: number, make: () => T) => Array.from({ length }, make);

onRealBackends('worker processes', (server) => {
  async function startCaller(lease: string) {
    const caller = await startApp(server(), { module: { worker: false } });
    return { ...caller, module: { queue: caller.queue, ...connectionTo(server()), lease } };
  }

  it('apply each of 2,000 calls once, through ten kills, a restart and a flapping service', async () => {
    const random = seededRandom();
    const orderService = closeAfterTest(await startFlappingOrders(random));
    const { orders, module, reaches } = await startCaller('3s');
    const workers = times(2, () => startWorker(module, orderService.url));
    const acknowledged: string[] = [];
    const refused: string[] = [];

    async function pay() {
      for (let tries = 0; tries < 600; tries++, await sleep(100)) {
        const id = randomUUID();
        try {
          await orders.notify(id);
          return void acknowledged.push(id);
        } catch (error: any) {
          if (error.mayHaveLanded === false) refused.push(id);
        }
      }
    }

    for (let round = 0; round < 10; round++) {
      await Promise.all(workers.map((worker) => worker.started));
      const payments = times(10, async () => {
        for (let n = 0; n < 20; n++) await pay().then(() => sleep(15));
      });
      if (round === 4) {
        await sleep(100);
        await server().kill();
        await sleep(1000);
        await server().restart();
      }
      await sleep(50 + random() * 250);
      const victim = Math.floor(random() * 2);
      workers[victim].kill();
      expect(await workers[victim].exited).toBe('SIGKILL');
      workers[victim] = startWorker(module, orderService.url);
      await Promise.all(payments);
    }
    await reaches({ deadLetters: 0 }, 120_000);

    const { timesPaid, seen } = orderService;
    expect(acknowledged).toHaveLength(2000);
    expect(acknowledged.filter((id) => !timesPaid.has(id))).toEqual([]);
    expect([...timesPaid].filter(([, paid]) => paid > 1)).toEqual([]);
    expect(refused.filter((id) => timesPaid.has(id))).toEqual([]);
    expect(Math.min(refused.length, seen.whileDown, seen.lostReplies)).toBeGreaterThan(0);
  }, 240_000);

  it('hold none of 100,000 waiting jobs in their heap', async () => {
    const { orders, module, service, reaches } = await startCaller('30s');
    const worker = startWorker(module);
    await worker.started;
    let delayed = 0;
    async function failOnce(hundreds: number) {
      for (let n = 0; n < hundreds; n++) await Promise.all(times(100, () => orders.notify('busy')));
      await reaches({ delayed: (delayed += hundreds * 100) }, 60_000);
    }
    await failOnce(20);
    const before = await worker.heapUsed();

    await failOnce(40);
    await Promise.all(times(11, () => orders.notify('hang')));
    await reaches({ delayed, active: 10, waiting: 1 });
    const [{ name, data }] = await service.queue.getWaiting();
    for (let batch = 0; batch < 100; batch++) {
      const delay = batch % 2 === 0 ? 3_600_000 : 0;
      await service.queue.addBulk(
        times(1000, () => ({ name, data, opts: { jobId: randomUUID(), delay } })),
      );
    }
    await reaches({ delayed: delayed + 50_000, active: 10, waiting: 50_001 });
    const grown = (await worker.heapUsed()) - before;
    // Ten bytes a job, which is less than its id.
    expect(grown).toBeLessThan(1_000_000);
  }, 180_000);

  it('say which package to install when one is missing', async () => {
    const module = { queue: 'payments', ...connectionTo(server()) };
    for (const name of ['bullmq', 'redis' in module ? 'ioredis' : 'pg']) {
      expect(await startWorkerWith({ [name]: null }, module)).toContain(
        `Install it with: npm install ${name}`,
      );
    }
  }, 60_000);

  it('name the least version of a package that is too old', async () => {
    const module = { queue: 'payments', ...connectionTo(server()) };
    const tooOld: [Parameters<typeof startWorkerWith>[0], string][] =
      'redis' in module
        ? [
            [{ ioredis: { version: '5.3.2' } }, 'needs ioredis 5.4.1 or later, but found 5.3.2'],
            [{ bullmq: { version: '5.37.0' } }, 'needs bullmq 5.38.0 or later, but found 5.37.0'],
          ]
        : [
            [{ pg: { version: '8.5.1' } }, 'needs pg 8.6.0 or later, but found 8.5.1'],
            [{ bullmq: 'bullmq5' }, 'with postgres needs bullmq 6.9.0 or later, but found 5.'],
          ];
    for (const [changes, message] of tooOld) {
      expect(await startWorkerWith(changes, module)).toContain(message);
    }
  }, 60_000);

  it('need no driver that they do not use', async () => {
    const module = { queue: 'payments', ...connectionTo(server()) };
    const changes =
      'redis' in module ? { bullmq: 'bullmq5', ioredis: null, pg: null } : { ioredis: null };
    expect(await startWorkerWith(changes, module)).toBe('started');
  });

  it('exit after app.close(), with the backend up, gone, or never reached', async () => {
    const { module, reaches } = await startCaller('30s');
    const [up, gone] = times(2, () => startWorker(module));
    await Promise.all([up.started, gone.started, reaches()]);
    expect(await up.close()).toBe(0);
    await server().kill();
    const neverReached = startWorker(module);
    await neverReached.started;
    expect(await Promise.all([gone.close(), neverReached.close()])).toEqual([0, 0]);
    await server().restart();
  }, 60_000);
});
