import { randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';
import { Logger } from '@nestjs/common';
import { AttemptTimeoutError } from 'nestjs-retryable';
import { until } from '../instrument/http-client/callee.js';
import { closeAfterTest } from '../support/apps.js';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { IOREDIS, ioredis, startCalls } from './redis-clients.js';

Logger.overrideLogger(false);

const require = createRequire(import.meta.url);
const [bullmq5, bullmq6] = [require('bullmq5'), require('bullmq')];
// BullMQ loads it on first use, and jest does not tell of a file that is loaded after start-up.
require('pg');

const onRedis = (url: string) =>
  ioredis(IOREDIS['ioredis 5'], url, { enableOfflineQueue: false, maxRetriesPerRequest: 0 });

describe.each([
  { title: 'BullMQ 5 on Redis', bullmq: bullmq5, start: startRedis },
  { title: 'BullMQ 6 on Redis', bullmq: bullmq6, start: startRedis },
  { title: 'BullMQ 6 on PostgreSQL', bullmq: bullmq6, start: startPostgres },
])('$title', ({ bullmq, start }) => {
  const isRedis = start === startRedis;
  const backend = isRedis ? undefined : bullmq.createPostgresBackend;
  const optionsFor = ({ url }: { url: string }) => ({
    connection: isRedis ? onRedis(url) : { connectionString: url, migrate: true },
  });
  const kept = (made: any) => closeAfterTest<any>(made.on('error', () => {}));
  const queueOn = (to: { url: string }) => kept(new bullmq.Queue(name, optionsFor(to), backend));

  let server: TestServer;
  let name: string;
  let queue: any;
  let calls: Awaited<ReturnType<typeof startCalls>>;
  const jobs = (): Promise<number> => queue.getJobCountByTypes('waiting', 'waiting-children');

  beforeAll(async () => {
    server = await start();
  }, 120_000);
  afterAll(() => server.stop());

  beforeEach(async () => {
    name = randomUUID();
    queue = queueOn(server);
    calls = await startCalls();
  });

  function workerOf(processor: unknown) {
    const connection = isRedis ? { url: server.url } : server.url;
    return kept(new bullmq.Worker(name, processor, { connection, drainDelay: 0.05 }, backend));
  }

  it('adds no job twice', async () => {
    const flows = kept(new bullmq.FlowProducer(optionsFor(server), backend));
    const job = { name: 'mail', queueName: name, data: {} };

    expect([
      await calls.attemptsOf(() => queue.add('mail', {})),
      await calls.attemptsOf(() => queue.addBulk([job, job])),
      await calls.attemptsOf(() => flows.add({ ...job, children: [job] })),
      await calls.attemptsOf(() => flows.addBulk([job, job])),
    ]).toEqual([1, 1, 1, 1]);
    expect(await jobs()).toBe(7);
  });

  it('keeps the retries of a call that makes a queue and adds nothing', async () => {
    const work = async () => {
      const own = queueOn(server);
      await own.getJobCounts();
      await own.addBulk([]);
    };
    expect(await calls.attemptsOf(work)).toBe(3);
  });

  it('retries after a job that BullMQ would not send', async () => {
    const tooLarge = { name: 'mail', data: { text: 'long' }, opts: { sizeLimit: 1 } };

    expect(await calls.attemptsOf(() => queue.add('mail', { id: 1n }))).toBe(3);
    expect(await calls.attemptsOf(() => queue.add('mail', tooLarge.data, tooLarge.opts))).toBe(3);
    expect(await jobs()).toBe(0);
  });

  it('does not add a job again when the reply is lost', async () => {
    const proxy = closeAfterTest(await startFaultyProxy(server));
    const far = queueOn(proxy);
    await far.waitUntilReady();
    proxy.next(/a-lost-reply/, 'dropReply');

    expect(await calls.attemptsOf(() => far.add('mail', { note: 'a-lost-reply' }))).toBe(1);
    expect([await jobs(), proxy.clear()]).toEqual([1, 0]);
  });

  it('retries while the server is out of reach', async () => {
    const proxy = await startFaultyProxy(server);
    const far = queueOn(proxy);
    await far.waitUntilReady();
    await proxy.close();
    await far.getJobCounts().catch(() => {});

    expect(await calls.attemptsOf(() => far.add('mail', {}))).toBe(3);
    expect(await jobs()).toBe(0);
  });

  it("does not add a superseded attempt's job", async () => {
    const late = calls.whenSuperseded(() => queue.add('mail', {}));
    await expect(late).rejects.toThrow(AttemptTimeoutError);
    expect(await jobs()).toBe(0);
  });

  it('keeps 200 concurrent calls apart', async () => {
    const attempts = await Promise.all(
      Array.from({ length: 200 }, (_, at) =>
        calls.attemptsOf(() => (at % 2 ? queue.getWaitingCount() : queue.add('mail', {}))),
      ),
    );
    expect(attempts).toEqual(attempts.map((_, at) => (at % 2 ? 3 : 1)));
    expect(await jobs()).toBe(100);
  });

  it('keeps the retries of a call that starts a worker', async () => {
    await queue.add('mail', {});
    const seen = new Set<string>();
    const attempts = await calls.attemptsOf(async (attempt) => {
      if (attempt > 1) return;
      const worker = workerOf((job: any) => job.name === 'mail' && queue.add('receipt', {}));
      worker.on('completed', (job: any) => seen.add(job.name)).on('drained', () => seen.add('all'));
      await until(() => seen.size === 3);
    });
    expect([attempts, seen.size]).toEqual([3, 3]);
  });

  it('keeps the retries of a call in a job that reports its progress', async () => {
    const { id } = await queue.add('report', {});
    let attempts = 0;
    workerOf(async (job: any) => {
      attempts = await calls.attemptsOf(async (attempt) => {
        await job.updateProgress(attempt);
        await job.updateData({ attempt });
        await job.log(`attempt ${attempt}`);
      });
    });
    await until(() => attempts > 0);
    expect([attempts, (await queue.getJobLogs(id)).count]).toEqual([3, 3]);
  });

  it('adds a job that cannot be watched, and says so', async () => {
    await queue.waitUntilReady();
    const get = () => {
      Object.defineProperty(queue, 'name', { value: name });
      throw new Error('Not yet');
    };
    Object.defineProperty(queue, 'name', { get });

    await calls.retry.execute(() => queue.add('mail', {}));
    expect(await jobs()).toBe(1);
    expect(calls.retry.instruments()).toContainEqual(
      expect.objectContaining({ name: 'bullmq', state: 'failed' }),
    );
  });
});
