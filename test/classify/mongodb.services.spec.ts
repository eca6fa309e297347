import { createRequire } from 'node:module';
import net from 'node:net';
import { boot } from '../support/apps.js';
import { startMongoDb } from '../support/mongodb-server.js';
import type { TestServer } from '../support/server-process.js';
import { closeAll, closeLater, failureOf, listen } from './loopback.js';
import { outcomeOf, PERMANENT, RETRIED, UNSAFE } from './outcome.js';

const require = createRequire(import.meta.url);
const { MongoClient } = require('mongodb');
const mongoose = require('mongoose');

let server: TestServer;
let admin: any;

beforeAll(async () => {
  server = await startMongoDb();
  admin = await MongoClient.connect(server.url);
}, 120_000);
afterAll(async () => {
  await admin.close();
  await server.stop();
});
beforeEach(async () => {
  await accountsOf(admin).deleteMany({});
  await accountsOf(admin).insertOne({ balance: 0 });
});
afterEach(async () => {
  await failPoint('off');
  await closeAll();
});

const accountsOf = (client: any) => client.db().collection('accounts');
const PAY = { $inc: { balance: 1 } };
const TIMED_OUT = { code: 64, errmsg: 'waiting for replication timed out' };

/** What the writes of a test have added up to. */
async function paid(): Promise<number> {
  await failPoint('off');
  const accounts = await accountsOf(admin).find().toArray();
  return accounts.reduce((sum: number, { balance }) => sum + balance, 0);
}

function failPoint(mode: unknown, data: object = {}) {
  return admin.db('admin').command({ configureFailPoint: 'failCommand', mode, data });
}

async function connect(url = server.url) {
  const client = await MongoClient.connect(url);
  closeLater(() => client.close());
  return client;
}

const WRITES: [string, (client: any) => Promise<unknown>][] = [
  ['updateOne', (client) => accountsOf(client).updateOne({}, PAY)],
  ['updateMany', (client) => accountsOf(client).updateMany({}, PAY)],
  ['findOneAndUpdate', (client) => accountsOf(client).findOneAndUpdate({}, PAY)],
  ['insertMany', (client) => accountsOf(client).insertMany([{ balance: 1 }])],
  [
    "the client's bulkWrite",
    (client) =>
      client.bulkWrite([
        { namespace: 'test.accounts', name: 'insertOne', document: { balance: 1 } },
      ]),
  ],
];

it.each(WRITES)('applies %s once after a write concern timeout', async (_, write) => {
  const client = await connect();
  const failCommands = ['update', 'insert', 'findAndModify', 'bulkWrite'];
  await failPoint('alwaysOn', { failCommands, writeConcernError: TIMED_OUT });
  const outcome = await outcomeOf(() => write(client));
  expect(await paid()).toBe(1);
  expect(outcome).toMatchObject(UNSAFE);
});

describe('a transaction', () => {
  async function payInTransaction(client: any) {
    const session = client.startSession();
    closeLater(() => session.endSession());
    session.startTransaction();
    await accountsOf(client).updateOne({}, PAY, { session });
    await session.commitTransaction();
  }

  it.each([{}, { retryAt: 'here' as const }])(
    'is applied once when the result of its commit is unknown, under %j',
    async (options) => {
      const client = await connect();
      const failCommands = ['commitTransaction'];
      await failPoint('alwaysOn', { failCommands, writeConcernError: TIMED_OUT });
      const { error } = await outcomeOf(() => payInTransaction(client), options);
      expect(error.errorLabels).toContain('UnknownTransactionCommitResult');
      expect(await paid()).toBe(1);
    },
  );

  it('is still retried by its owner when it is lost before the commit', async () => {
    const client = await connect();
    await failPoint({ times: 1 }, { failCommands: ['update'], closeConnection: true });
    const { retry } = await boot();
    await retry.execute(() => payInTransaction(client), { retryAt: 'here', backoff: 1 });
    expect(await paid()).toBe(1);
  });
});

describe('a server that vanishes with the reply', () => {
  /** Passes on a command about `accounts` and loses its reply. It is then down until `recover`. */
  async function relay() {
    const sockets = new Set<net.Socket>();
    let down = false;
    const port = await listen(
      net.createServer((front) => {
        if (down) return front.destroy();
        const back = net.connect(server.port, '127.0.0.1').on('error', () => {});
        closeLater(() => back.destroy());
        sockets.add(front);
        let doomed = false;
        front.on('data', (request) => (doomed ||= request.includes('accounts'))).pipe(back);
        back.on('data', (reply) => {
          if (!doomed) return front.write(reply);
          down = true;
          for (const socket of sockets) socket.destroy();
        });
      }),
    );
    const url = server.url.replace(String(server.port), String(port));
    // The driver looks for a server every 500 ms at most.
    const settings = '&serverSelectionTimeoutMS=1000';
    return { url: url + settings, recover: { onRetry: () => (down = false) } };
  }

  it.each(WRITES)('has applied %s once', async (_, write) => {
    const { url, recover } = await relay();
    const client = await connect(url);
    const outcome = await outcomeOf(() => write(client), recover);
    expect(await paid()).toBe(1);
    expect(outcome).toMatchObject(UNSAFE);
  });

  it("has applied Mongoose's create once", async () => {
    const { url, recover } = await relay();
    const connection = await mongoose.createConnection(url).asPromise();
    closeLater(() => connection.close());
    const schema = new mongoose.Schema({ balance: Number }, { autoCreate: false });
    const Account = connection.model('Account', schema);
    const { error } = await outcomeOf(() => Account.create({ balance: 1 }), recover);
    expect([error.name, await paid()]).toEqual(['MongoServerSelectionError', 1]);
  });

  it.each<[string, (accounts: any) => Promise<unknown>, object?]>([
    ['findOne', (accounts) => accounts.findOne()],
    ['find', (accounts) => accounts.find().toArray()],
    ['countDocuments', (accounts) => accounts.countDocuments()],
    ['distinct', (accounts) => accounts.distinct('balance')],
    ['an idempotent write', (accounts) => accounts.deleteOne({}), { idempotent: true }],
  ])('is asked again for %s', async (_, work, options = {}) => {
    const accounts = accountsOf(await connect((await relay()).url));
    const outcome = await outcomeOf(() => work(accounts), { maxAttempts: 2, ...options });
    expect(outcome).toMatchObject({ attempts: 2, error: { name: 'MongoServerSelectionError' } });
  });
});

it('retries a write whose client has never connected', async () => {
  const port = await listen(net.createServer((socket) => socket.destroy()));
  const url = `mongodb://127.0.0.1:${port}/test?serverSelectionTimeoutMS=20`;
  const write = () => accountsOf(new MongoClient(url)).updateOne({}, PAY);
  expect(await outcomeOf(write)).toMatchObject(RETRIED);
});

it('retries a read that timed out on the server, but not an update of many', async () => {
  const accounts = accountsOf(await connect());
  await failPoint('alwaysOn', { failCommands: ['find', 'update'], errorCode: 50 });
  expect(await outcomeOf(() => accounts.findOne())).toMatchObject(RETRIED);
  expect(await outcomeOf(() => accounts.updateMany({}, PAY))).toMatchObject(UNSAFE);
});

it('retries the other reads after a change of primary', async () => {
  const client = await connect();
  const reads: [string, () => Promise<unknown>][] = [
    ['count', () => accountsOf(client).count()],
    ['aggregate', () => accountsOf(client).watch().tryNext()],
    ['listDatabases', () => client.db().admin().listDatabases()],
    ['ping', () => client.db().admin().ping()],
  ];
  for (const [command, read] of reads) {
    await failPoint('alwaysOn', { failCommands: [command], errorCode: 189 });
    expect([command, await outcomeOf(read)]).toMatchObject([command, RETRIED]);
  }
});

it('takes a duplicate key in a batch as permanent', async () => {
  const accounts = accountsOf(await connect());
  const { _id } = await accounts.findOne();
  expect((await failureOf(accounts.insertMany([{ _id }]))).name).toBe('MongoBulkWriteError');
  expect(await outcomeOf(() => accounts.insertMany([{ _id }]))).toMatchObject(PERMANENT);
});
