// Deferred calls beside raw BullMQ, on Redis and on PostgreSQL: `npm run bench:deferred`.
// Each round stores JOBS calls from CONCURRENCY callers, and ends when a worker in the same process
// has run them all. The two subjects take turns, each in a process of its own: on Node 20 an
// AsyncLocalStorage slows every promise of its process, and raw BullMQ needs none.
// A figure is the median of the rounds, which range over about 15 points either way.
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { NestFactory } from '@nestjs/core';
import { createPostgresBackend, Queue, Worker } from 'bullmq';
import { Deferred, DeferredRetryModule } from '../dist/esm/deferred/index.js';
import { decorated, library } from './calls/app.js';
import { median } from './report.js';
import { loadLaunchers } from './servers.js';

const JOBS = { redis: 5000, postgres: 1000 };
const CONCURRENCY = 10;
const ROUNDS = 7;
const TARGET = 0.8;

const order = (n) => ({ orderId: `order-${n}`, cents: 1999, currency: 'EUR' });

async function raw(backend, url, work) {
  const name = randomUUID();
  const connection = backend === 'redis' ? { url } : { connectionString: url, migrate: true };
  const factory = backend === 'redis' ? undefined : createPostgresBackend;
  const queue = new Queue(name, { connection }, factory);
  await queue.waitUntilReady();
  const worker = new Worker(name, work, { connection, concurrency: CONCURRENCY }, factory);
  return {
    call: (n) => queue.add('run', order(n), { removeOnComplete: true }),
    close: () => worker.close().then(() => queue.close()),
  };
}

async function deferred(backend, url, work) {
  const Subject = decorated(Deferred(), work);
  const options = { queue: randomUUID(), [backend]: url, concurrency: CONCURRENCY };
  const imports = [library.RetryModule.forRoot(), DeferredRetryModule.forRoot(options)];
  const root = { module: class App {}, imports, providers: [Subject] };
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const subject = app.get(Subject);
  return { call: (n) => subject.run(order(n)), close: () => app.close() };
}

/** Jobs a second, from the first call to the last run. */
async function round(subject, backend, url) {
  let left;
  let allRun;
  const { call, close } = await subject(backend, url, async () => {
    if (--left === 0) allRun();
  });
  async function run(jobs) {
    const finished = new Promise((resolve) => (allRun = resolve));
    let next = 0;
    left = jobs;
    const caller = async () => {
      while (next < jobs) await call(next++);
    };
    await Promise.all([finished, ...Array.from({ length: CONCURRENCY }, caller)]);
  }
  await run(100);
  const startedAt = performance.now();
  await run(JOBS[backend]);
  const rate = JOBS[backend] / ((performance.now() - startedAt) / 1000);
  await close();
  return rate;
}

async function compare(backend, url) {
  const subjects = ['raw', 'deferred'].map((name) => ({
    child: fork(new URL(import.meta.url), [name, backend, url]),
    rates: [],
  }));
  await Promise.all(subjects.map(({ child }) => once(child, 'message')));
  for (let n = 0; n < ROUNDS; n++) {
    for (const { child, rates } of n % 2 ? subjects : subjects.toReversed()) {
      child.send('round');
      rates.push((await once(child, 'message'))[0]);
    }
  }
  for (const { child } of subjects) child.kill();
  const [theirs, ours] = subjects.map(({ rates }) => rates);
  const ratios = ours.map((rate, n) => rate / theirs[n]);
  return {
    'BullMQ jobs/s': Math.round(median(theirs)),
    '@Deferred jobs/s': Math.round(median(ours)),
    ratio: Number(median(ratios).toFixed(2)),
    range: `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`,
    [`at least ${TARGET}`]: median(ratios) >= TARGET,
  };
}

if (process.send) {
  const [name, backend, url] = process.argv.slice(2);
  process.on('message', async () =>
    process.send(await round({ raw, deferred }[name], backend, url)),
  );
  process.send('ready');
} else {
  const rows = {};
  const launch = await loadLaunchers();
  for (const backend of Object.keys(JOBS)) {
    const server = await launch[backend]();
    rows[backend] = await compare(backend, server.url).finally(() => server.stop());
  }
  console.table(rows);
}
