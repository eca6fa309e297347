import { ServiceUnavailableException } from '@nestjs/common';
import { AsyncResource } from 'node:async_hooks';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  RetryContext,
  type RetryModuleOptions,
  type RetryOptions,
  type RetryService,
} from 'nestjs-retryable';
import { closeAll, closeLater } from '../classify/loopback.js';
import { boot } from '../support/apps.js';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { startMongoDb } from '../support/mongodb-server.js';
import type { TestServer } from '../support/server-process.js';

const require = createRequire(import.meta.url);
const { MongoClient } = require('mongodb');
const mongoose = require('mongoose');

let server: TestServer;
let admin: any;
let proxy: Awaited<ReturnType<typeof startFaultyProxy>>;
let retry: RetryService;

const ordersOf = (client: any) => client.db().collection('orders');
const count = (filter = {}) => ordersOf(admin).countDocuments(filter);
const failPoint = (mode: unknown, data: object = {}) =>
  admin.db('admin').command({ configureFailPoint: 'failCommand', mode, data });
const start = async (options?: RetryModuleOptions) =>
  void ({ retry } = await boot({}, { defaults: { budget: false }, ...options }));

beforeAll(async () => {
  server = await startMongoDb();
  admin = await MongoClient.connect(server.url);
  await admin.db().createCollection('orders');
}, 120_000);
afterAll(async () => {
  await admin.close();
  await server.stop();
});
beforeEach(async () => {
  await ordersOf(admin).deleteMany({});
  proxy = await startFaultyProxy(server);
  closeLater(() => proxy.close());
  await start();
});
afterEach(async () => {
  await failPoint('off');
  await closeAll();
  // A transaction whose connection was cut would hold its documents for a minute.
  await admin
    .db('admin')
    .command({ killAllSessions: [] })
    .catch(() => {});
});

const [INSERT, FIND, COMMIT] = [/\binsert\b/, /\bfind\b/, /commitTransaction/];
const ONCE = { retryWrites: false, retryReads: false };
const outage = () => Promise.reject(new ServiceUnavailableException());

async function run(work: (attempt: number) => unknown, options: RetryOptions = {}) {
  let attempts = 0;
  return retry
    .execute(() => work(++attempts), { backoff: 1, ...options })
    .then(
      (value) => ({ attempts, value, error: undefined as any }),
      (error) => ({ attempts, value: undefined, error }),
    );
}

/** So that the driver finds the server again at once. */
const QUICK = { minHeartbeatFrequencyMS: 10, serverMonitoringMode: 'poll' };

async function connect(options: object = {}) {
  const client = await MongoClient.connect(proxy.url, { ...QUICK, ...options });
  closeLater(() => client.close());
  return client;
}

function modelOn(connection: any) {
  closeLater(() => connection.close());
  const schema = new mongoose.Schema({ _id: String, n: Number }, { autoCreate: false });
  return connection.model('Order', schema);
}

let ids = 0;
const CLIENTS = {
  async mongodb(options?: object) {
    const client = await connect(options);
    return {
      client,
      insert: (session?: unknown, n = 0) => ordersOf(client).insertOne({ n }, { session }),
      add: (session?: unknown) => ordersOf(client).updateOne({}, { $inc: { n: 1 } }, { session }),
      read: (session?: unknown) => ordersOf(client).findOne({}, { session }),
    };
  },
  async Mongoose(options?: object) {
    const connection = mongoose.createConnection(proxy.url, { ...QUICK, ...options });
    const Order = modelOn(await connection.asPromise());
    return {
      client: connection.getClient(),
      insert: (session?: unknown, n = 0) => new Order({ _id: `${ids++}`, n }).save({ session }),
      add: (session?: unknown) => Order.updateOne({}, { $inc: { n: 1 } }, { session }),
      read: (session?: unknown) => Order.findOne({}, null, { session }),
    };
  },
};

/** With none of `withTransaction`'s own retries. */
async function transact(client: any, work: (session: any) => Promise<unknown>) {
  const session = client.startSession();
  try {
    session.startTransaction();
    await work(session);
    await session.commitTransaction();
  } finally {
    await session.endSession();
  }
}

describe.each(Object.entries(CLIENTS))('%s', (_, open) => {
  it('does not repeat a write that a failure follows, but does repeat a read', async () => {
    const { insert, read } = await open();
    expect(await run(() => insert().then(outage))).toMatchObject({ attempts: 1 });
    expect(await run(() => read().then(outage))).toMatchObject({ attempts: 3 });
    expect(await count()).toBe(1);
  });

  it.each([
    ['dropRequest', 0],
    ['dropReply', 1],
  ] as const)('does not repeat a write after %s, since both look alike', async (fault, stored) => {
    const { insert } = await open(ONCE);
    proxy.next(INSERT, fault);
    const outcome = await run(() => insert());
    expect(outcome).toMatchObject({ attempts: 1, error: { name: 'MongoNetworkError' } });
    expect(await count()).toBe(stored);
  });

  it('lets the driver send a lost write again, even from a superseded attempt', async () => {
    const { insert } = await open();
    await failPoint(
      { times: 1 },
      {
        failCommands: ['insert'],
        blockConnection: true,
        blockTimeMS: 400,
        errorCode: 91,
        errorLabels: ['RetryableWriteError'],
      },
    );
    let first!: Promise<unknown>;
    const work = (attempt: number) => (attempt === 1 ? (first = insert()) : sleep(1));
    const outcome = await run(work, { attemptTimeout: 200, idempotent: true });
    await first;
    expect([outcome.attempts, await count()]).toEqual([2, 1]);
  });

  it('applies a write once when the driver recovers its lost reply', async () => {
    const { insert } = await open();
    proxy.next(INSERT, 'dropReply');
    expect(await run(() => insert().then(outage))).toMatchObject({
      attempts: 1,
      error: { status: 503 },
    });
    expect([proxy.clear(), await count()]).toEqual([0, 1]);
  });

  it('retries a read that loses its connection, and then runs the fallback', async () => {
    const { read } = await open(ONCE);
    for (let i = 0; i < 3; i++) proxy.next(FIND, 'dropReply');
    const outcome = await run(() => read(), { fallback: () => 'cached' });
    expect(outcome).toMatchObject({ attempts: 3, value: 'cached' });
  });

  it('retries a write that the server refused, however often the driver sent it', async () => {
    const { insert } = await open();
    const refusal = { errorCode: 10107, errorLabels: ['RetryableWriteError'] };
    await failPoint({ times: 2 }, { failCommands: ['insert'], ...refusal });
    expect(await run(() => insert())).toMatchObject({ attempts: 2, error: undefined });
    expect(await count()).toBe(1);
  });

  it('refuses the write that follows a read which has timed out', async () => {
    const { insert, read } = await open();
    proxy.next(FIND, 500);
    const runs: Promise<unknown>[] = [];
    const work = () => runs[runs.push(read().then(() => insert())) - 1];
    expect(await run(work, { attemptTimeout: 250 })).toMatchObject({
      attempts: 2,
      error: undefined,
    });
    await expect(runs[0]).rejects.toMatchObject({ name: 'AttemptTimeoutError' });
    expect(await count()).toBe(1);
  });

  it('keeps 200 calls on a pool of two apart', async () => {
    const { client, insert, read } = await open({ maxPoolSize: 2 });
    const kinds = [
      (n: number) => insert(undefined, n).then(outage),
      () => read().then(outage),
      (n: number, attempt: number) =>
        transact(client, (session) => insert(session, n).then(() => attempt === 1 && outage())),
      (n: number) => transact(client, (session) => insert(session, n)).then(outage),
    ];
    const calls = Array.from({ length: 200 }, (_, n) => run((attempt) => kinds[n % 4](n, attempt)));
    const attempts = (await Promise.all(calls)).map((each) => each.attempts);
    expect(attempts).toEqual(attempts.map((_, n) => [1, 3, 2, 1][n % 4]));
    expect([await count(), (await ordersOf(admin).distinct('n')).length]).toEqual([150, 150]);
  });

  describe('in a transaction', () => {
    it.each(['dropRequest', 'dropReply'] as const)('retries after %s of a write', async (fault) => {
      const { client, insert } = await open();
      proxy.next(INSERT, fault);
      const outcome = await run(() => transact(client, (session) => insert(session)));
      expect([outcome.attempts, outcome.error, await count()]).toEqual([2, undefined, 1]);
    });

    it('does not retry when the reply to the commit is lost', async () => {
      const { client, insert } = await open();
      for (let i = 0; i < 2; i++) proxy.next(COMMIT, 'dropReply');
      const outcome = await run(() => transact(client, (session) => insert(session)));
      expect(outcome).toMatchObject({ attempts: 1, error: { name: 'MongoNetworkError' } });
      expect(await count()).toBe(1);
    });

    it('retries when the server answers the commit by aborting', async () => {
      const { client, insert } = await open();
      await failPoint({ times: 1 }, { failCommands: ['commitTransaction'], errorCode: 251 });
      const outcome = await run(() => transact(client, (session) => insert(session)));
      expect([outcome.attempts, outcome.error, await count()]).toEqual([2, undefined, 1]);
    });

    it('has its opener retry a write conflict, and not its guest', async () => {
      const { client, add, insert, read } = await open();
      await insert();
      const guests: number[] = [];
      const outcome = await run((attempt) =>
        transact(client, async (session) => {
          await read(session);
          const rival = () => ordersOf(admin).updateOne({}, { $inc: { n: 10 } });
          if (attempt === 1) await RetryContext.detached(rival);
          const guest = await run(() => add(session));
          guests.push(guest.attempts);
          if (guest.error) throw guest.error;
        }),
      );
      expect([outcome.attempts, guests]).toEqual([2, [1, 1]]);
      expect(await count({ n: 11 })).toBe(1);
    });

    it('does not retry an attempt that times out with it open', async () => {
      const { client, insert, read } = await open();
      proxy.next(FIND, 400);
      let work!: Promise<unknown>;
      const outcome = await run(
        () => (work = transact(client, (session) => read(session).then(() => insert(session)))),
        { attemptTimeout: 200 },
      );
      await work;
      expect([outcome.attempts, await count()]).toEqual([1, 1]);
    });

    it("leaves withTransaction's own retries alone, and counts only what it commits", async () => {
      const { client, insert } = await open();
      await failPoint({ times: 2 }, { failCommands: ['insert'], errorCode: 112 });
      const outcome = await run((attempt) =>
        client
          .withSession((session: any) =>
            session.withTransaction(() => insert(session).then(() => attempt === 1 && outage())),
          )
          .then(outage),
      );
      expect([outcome.attempts, await count()]).toEqual([2, 1]);
    });
  });
});

describe('a transaction', () => {
  it('is aborted in place of its commit once a later attempt has begun', async () => {
    const { client, add, insert } = await CLIENTS.mongodb();
    await insert();
    const runs: Promise<unknown>[] = [];
    const later = new EventTarget();
    const pay = async (attempt: number) => {
      if (attempt === 2) {
        later.dispatchEvent(new Event('begun'));
        await runs[0].catch(() => {});
      }
      const work = (session: any) => add(session).then(() => attempt === 1 && once(later, 'begun'));
      await client.withSession((session: any) => session.withTransaction(work));
    };
    const options = { attemptTimeout: 400, idempotent: true };
    const outcome = await run((attempt) => (runs[attempt - 1] = pay(attempt)), options);
    await expect(runs[0]).rejects.toThrow('a later attempt has begun');
    expect([outcome.attempts, await count({ n: 1 })]).toEqual([2, 1]);
  });

  it('counts when the app commits it in spite of a lost connection', async () => {
    const { client, insert, read } = await CLIENTS.mongodb();
    proxy.next(FIND, 'dropReply');
    const work = (session: any) => insert(session).then(() => read(session).catch(() => {}));
    const outcome = await run(() => transact(client, work).then(outage));
    expect([outcome.attempts, outcome.error.status, await count()]).toEqual([1, 503, 1]);
  });

  it('that runs outside any call stops one that awaits it, if its commit may have passed', async () => {
    const { client, insert } = await CLIENTS.mongodb();
    for (let i = 0; i < 2; i++) proxy.next(COMMIT, 'dropReply');
    const outside = AsyncResource.bind(() => transact(client, (session) => insert(session)));
    expect([(await run(outside)).attempts, await count()]).toEqual([1, 1]);
  });

  it('that no call has opened lets a guest repeat only a read, while it lives', async () => {
    const { client, insert, read } = await CLIENTS.mongodb();
    const session = client.startSession();
    session.startTransaction();
    const outcomes = [
      await run(() => read(session).then(outage)),
      await run(() => insert(session).then(outage)),
    ];
    proxy.next(FIND, 'dropReply');
    outcomes.push(await run(() => read(session)));
    await session.endSession();
    expect([outcomes.map(({ attempts }) => attempts), await count()]).toEqual([[3, 1, 1], 0]);
  });
});

describe('a command', () => {
  type Case = [string, (orders: any, client: any) => Promise<unknown>];
  const INC = { $inc: { n: 1 } };
  const bulk = (namespace: string) => [{ namespace, name: 'insertOne', document: {} }];
  const WRITES: Case[] = [
    ['insertMany', (orders) => orders.insertMany([{}, {}])],
    ['updateMany', (orders) => orders.updateMany({}, INC)],
    ['deleteOne', (orders) => orders.deleteOne({})],
    ['findOneAndUpdate', (orders) => orders.findOneAndUpdate({}, INC)],
    ['bulkWrite', (orders) => orders.bulkWrite([{ insertOne: { document: {} } }])],
    ["the client's bulkWrite", (_, client) => client.bulkWrite(bulk('test.orders'))],
    [
      '$merge',
      (_, client) =>
        client
          .db()
          .collection('carts')
          .aggregate([{ $merge: { into: 'orders' } }])
          .toArray(),
    ],
    [
      '$out',
      (_, client) =>
        client
          .db()
          .collection('carts')
          .aggregate([{ $out: { db: 'test', coll: 'orders' } }])
          .toArray(),
    ],
    ['a raw insert', (_, client) => client.db().command({ insert: 'orders', documents: [{}] })],
    ['w: 0', (orders) => orders.updateOne({ n: -1 }, INC, { writeConcern: { w: 0 } })],
  ];
  const OTHERS: Case[] = [
    ['a cursor', (orders) => orders.find({}, { batchSize: 1 }).toArray()],
    ['countDocuments', (orders) => orders.countDocuments()],
    ['distinct', (orders) => orders.distinct('n')],
    ['createIndex', (orders) => orders.createIndex({ n: 1 })],
    ['a detached write', (orders) => RetryContext.detached(() => orders.insertOne({}))],
  ];

  async function attemptsAfter(cases: Case[]) {
    const client = await connect();
    const attempts: Record<string, number> = {};
    for (const [name, send] of cases) {
      const outcome = await run(() => send(ordersOf(client), client).then(outage));
      expect([name, outcome.error.status]).toEqual([name, 503]);
      attempts[name] = outcome.attempts;
    }
    return attempts;
  }
  const each = (cases: Case[], attempts: number) =>
    Object.fromEntries(cases.map(([name]) => [name, attempts]));

  it('is a write if it can change documents', async () => {
    expect(await attemptsAfter(WRITES)).toEqual(each(WRITES, 1));
    await ordersOf(admin).insertMany([{}, {}, {}]);
    expect(await attemptsAfter(OTHERS)).toEqual(each(OTHERS, 3));
  });

  it('is none in a collection that is safe to repeat, unless it cannot be judged', async () => {
    await start({ safeToRepeat: [{ table: 'orders' }] });
    expect(await attemptsAfter(WRITES)).toEqual(each(WRITES, 3));
    const unsafe: Case[] = [
      ['collMod', (_, client) => client.db().command({ collMod: 'orders' })],
      [
        'two collections',
        (_, client) => client.bulkWrite([...bulk('test.orders'), ...bulk('test.log')]),
      ],
    ];
    expect(await attemptsAfter(unsafe)).toEqual(each(unsafe, 1));
  });

  it('that is refused has had no effect only if it is about one document', async () => {
    const orders = ordersOf(await connect());
    await orders.insertOne({ _id: 1 });
    const always = { retryOn: () => true };
    expect(await run(() => orders.insertOne({ _id: 1 }), always)).toMatchObject({ attempts: 3 });
    expect(await run(() => orders.insertMany([{}, { _id: 1 }]), always)).toMatchObject({
      attempts: 1,
    });
    expect(await count()).toBe(2);
  });

  it('that is refused after its first reply was lost may have had its effect', async () => {
    const orders = ordersOf(await connect());
    proxy.next(INSERT, 'dropReply');
    await failPoint({ skip: 1 }, { failCommands: ['insert'], errorCode: 10107 });
    expect(await run(() => orders.insertOne({}))).toMatchObject({
      attempts: 1,
      error: { code: 10107 },
    });
    expect(await count()).toBe(1);
  });

  it('that never gets a connection is retried, whatever it is', async () => {
    const client = await connect({ maxPoolSize: 1, waitQueueTimeoutMS: 10 });
    const orders = ordersOf(client);
    proxy.next(FIND, 20_000);
    const hog = orders.findOne().catch(() => {});
    await sleep(20);
    for (const [name, send] of WRITES) {
      const { attempts } = await run(() => send(orders, client));
      expect([name, attempts]).toEqual([name, 3]);
    }
    proxy.cutAll();
    await hog;
    expect(await count()).toBe(0);
  });
});

it('retries what finds no server, and a commit that was never sent', async () => {
  const gone = await startFaultyProxy(server);
  const client = await MongoClient.connect(gone.url, { ...QUICK, serverSelectionTimeoutMS: 300 });
  closeLater(() => client.close());
  const orders = ordersOf(client);
  const errors: string[] = [];
  const options = { maxAttempts: 2, onRetry: ({ error }: any) => void errors.push(error.name) };
  const vanish = () => gone.close().then(() => orders.findOne().catch(() => {}));
  await run(
    () => transact(client, (session) => orders.insertOne({}, { session }).then(vanish)),
    options,
  );
  await run(() => orders.insertOne({}), options);
  await run(() => orders.indexes(), options);
  expect(errors).toEqual(Array(3).fill('MongoServerSelectionError'));
});

it('counts what Mongoose buffers, or runs lazily, for the call that made it', async () => {
  const connection = mongoose.createConnection();
  const Order = modelOn(connection);
  const calls = [
    run(() => Order.create({ _id: 'a' }).then(outage)),
    run(() => Order.collection.insertOne({}).then(outage)),
    run(() => Order.findOne().then(outage)),
    run(() => Order.updateOne({ _id: 'b' }, { $inc: { n: 1 } }, { upsert: true }), {
      retryOnResult: () => true,
    }),
    run((attempt) =>
      sleep(50)
        .then(() => attempt === 1 && connection.openUri(proxy.url))
        .then(outage),
    ),
  ];
  expect((await Promise.all(calls)).map(({ attempts }) => attempts)).toEqual([1, 1, 3, 1, 3]);
  expect(await count()).toBe(3);
});
