// A transaction with one INSERT and one job, beside pg-boss's transactional send:
// `npm run bench:transaction -- [small] [large]`. No worker runs. The subjects take turns on one server, each in a process
// of its own: on Node 20 an AsyncLocalStorage slows every promise of its process, and pg-boss needs none.
// BullMQ's own `Queue.add` on the transaction's connection shows how much of the cost is this library's.
// Our statement also checks that it is in a transaction on the queue's database. Where a commit waits for a
// slow disk, BullMQ's NOTIFY makes concurrent commits take turns.
import { fork } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import pg from 'pg';
import { chosenParts } from './chosen-parts.js';
import { check, median, printTable, times, whole } from './report.js';
import { loadLaunchers } from './servers.js';

const ROUNDS = 7;
const ROUND_MS = 1000;
const CONNECTIONS = [1, 8];
const QUEUE = 'payments';
/** `large` is 100 KB. */
const ARGUMENTS = {
  small: { cents: 1999, currency: 'EUR' },
  large: { cents: 1999, currency: 'EUR', receipt: randomBytes(75_000).toString('base64') },
};

const insert = (client, { orderId }) => client.query('INSERT INTO payments VALUES ($1)', [orderId]);

/** Each gives what is done between BEGIN and COMMIT. */
const SUBJECTS = {
  async 'pg-boss'(url) {
    const { default: PgBoss } = await import('pg-boss');
    const boss = await new PgBoss({
      connectionString: url,
      supervise: false,
      schedule: false,
    }).start();
    await boss.createQueue(QUEUE);
    return async (client, payment) => {
      await insert(client, payment);
      const db = { executeSql: (text, values) => client.query(text, values) };
      await boss.send(QUEUE, payment, { db });
    };
  },

  async '@Deferred'(url) {
    const { decorated, library } = await import('./calls/app.js');
    const { NestFactory } = await import('@nestjs/core');
    const { Deferred, DeferredRetryModule, DeferredRetryService } =
      await import('../dist/esm/deferred/index.js');
    const { joinTransaction } = await import('../dist/esm/transaction/index.js');
    const Subject = decorated(Deferred(), async () => {});
    const queue = DeferredRetryModule.forRoot({ queue: QUEUE, postgres: url, worker: false });
    const imports = [library.RetryModule.forRoot(), queue];
    const root = { module: class App {}, imports, providers: [Subject] };
    const app = await NestFactory.createApplicationContext(root, { logger: false });
    await app.get(DeferredRetryService).counts();
    const subject = app.get(Subject);
    return (client, payment) =>
      joinTransaction(client, async () => {
        await insert(client, payment);
        await subject.run(payment);
      });
  },

  async BullMQ() {
    const { createPostgresBackend, Queue } = await import('bullmq');
    const queues = new Map();
    async function queueOn(client) {
      await client.query('SET search_path TO public, bullmq');
      const query = (text, values) => client.query(text, values);
      const connect = async () => ({ query, release() {} });
      const connection = Object.assign(new EventEmitter(), { query, connect, end() {} });
      return new Queue(QUEUE, { connection, skipMetasUpdate: true }, createPostgresBackend);
    }
    return async (client, payment) => {
      if (!queues.has(client)) queues.set(client, await queueOn(client));
      await insert(client, payment);
      await queues.get(client).add('run', payment, { jobId: randomUUID(), removeOnComplete: true });
    };
  },
};

async function serveRounds(name, url) {
  const work = await SUBJECTS[name](url);
  const clients = Array.from({ length: Math.max(...CONNECTIONS) }, () => new pg.Client(url));
  await Promise.all(clients.map((client) => client.connect()));
  process.on('message', async ({ connections, size }) => {
    const startedAt = performance.now();
    let commits = 0;
    async function pay(client) {
      for (; performance.now() < startedAt + ROUND_MS; commits++) {
        await client.query('BEGIN');
        await work(client, { orderId: randomUUID(), ...ARGUMENTS[size] });
        await client.query('COMMIT');
      }
    }
    await Promise.all(clients.slice(0, connections).map(pay));
    process.send({ commits, seconds: (performance.now() - startedAt) / 1000 });
  });
  process.on('disconnect', () => process.exit());
  process.send('ready');
}

/** Commits a second. Every round begins with empty tables, and must leave a job for each commit. */
async function round(database, child, load) {
  await database.query('TRUNCATE payments, pgboss.job, bullmq.job, bullmq.event CASCADE');
  await database.query('CHECKPOINT');
  child.send(load);
  const [{ commits, seconds }] = await once(child, 'message');
  const { rows } = await database.query(
    'SELECT (SELECT count(*) FROM pgboss.job) + (SELECT count(*) FROM bullmq.job) AS jobs',
  );
  if (Number(rows[0].jobs) !== commits) throw new Error(`${rows[0].jobs} jobs, ${commits} commits`);
  return commits / seconds;
}

async function compare(database, children, load) {
  const subjects = children.map((child) => ({ child, rates: [] }));
  for (const child of children) await round(database, child, load);
  for (let n = 0; n < ROUNDS; n++) {
    for (const { child, rates } of n % 2 ? subjects : subjects.toReversed())
      rates.push(await round(database, child, load));
  }
  const [theirs, ours] = subjects.map(({ rates }) => rates);
  const ratios = ours.map((rate, n) => rate / theirs[n]);
  check(median(ratios) >= 1, `pg-boss's throughput, ${load.size}, on ${load.connections} at once`);
  return [
    ...subjects.map(({ rates }) => whole(median(rates))),
    `${times(median(ratios))} (${times(Math.min(...ratios))} to ${times(Math.max(...ratios))})`,
  ];
}

async function main() {
  const sizes = chosenParts(ARGUMENTS);
  const server = await (await loadLaunchers()).postgres();
  const database = new pg.Client(server.url);
  const children = [];
  try {
    await database.connect();
    await database.query('CREATE TABLE payments (order_id uuid PRIMARY KEY)');
    for (const name in SUBJECTS) {
      children.push(fork(new URL(import.meta.url), [name, server.url]));
      await once(children.at(-1), 'message');
    }
    const rows = [];
    for (const size of sizes) {
      for (const connections of CONNECTIONS)
        rows.push([
          size,
          connections,
          ...(await compare(database, children, { connections, size })),
        ]);
    }
    const head = ['Arguments', 'Connections', ...Object.keys(SUBJECTS), '@Deferred to pg-boss'];
    printTable('Transactions a second; the target is 1.00x', head, rows);
  } finally {
    for (const child of children) child.kill();
    await database.end();
    await server.stop();
  }
}

await (process.send ? serveRounds(...process.argv.slice(2)) : main());
