import http from 'node:http';
import { createRequire } from 'node:module';
import net from 'node:net';
import { types } from 'node:util';
import { classify } from '../../lib/classify/classify.js';
import { readMatcher } from '../../lib/classify/matcher.js';
import { Setting } from '../../lib/settings/setting.js';
import { freePort } from '../support/free-port.js';
import { closeAll, closeLater, failureOf, listen } from './loopback.js';
import { verdictOf } from './verdict.js';

// These load several times faster as CommonJS.
const require = createRequire(import.meta.url);
const { DynamoDB } = require('@aws-sdk/client-dynamodb');
const { S3 } = require('@aws-sdk/client-s3');
const { Redis } = require('ioredis');
const { BSON, MongoClient } = require('mongodb');
const mysql = require('mysql2');

afterEach(closeAll);

const host = '127.0.0.1';
const matches = (matcher: string, error: unknown) =>
  readMatcher(matcher, new Setting('test')).matches(error, classify(error));

describe('AWS SDK', () => {
  // The SDK turns whatever is not an `instanceof Error` into text, which under jest is all of Node's.
  beforeAll(() => {
    Object.defineProperty(Error, Symbol.hasInstance, {
      configurable: true,
      value(value: object) {
        if (this !== Error) return this.prototype.isPrototypeOf(value);
        return types.isNativeError(value) || value instanceof DOMException;
      },
    });
  });
  afterAll(() => Reflect.deleteProperty(Error, Symbol.hasInstance));

  async function errorFrom(Client, handler?: http.RequestListener, config = {}, options = {}) {
    const port = handler ? await listen(http.createServer(handler)) : await freePort();
    // The SDK otherwise prints a notice about the versions of Node that it supports.
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
    const client = new Client({
      endpoint: `http://${host}:${port}`,
      region: 'us-east-1',
      credentials: { accessKeyId: 'dummy', secretAccessKey: 'dummy' },
      defaultsMode: 'legacy',
      maxAttempts: 1,
      ...config,
    });
    closeLater(() => client.destroy());
    return failureOf(Client === S3 ? client.listBuckets({}) : client.listTables({}, options));
  }

  const reply =
    (status: number, body: string, headers = {}) =>
    (_, response) =>
      response.writeHead(status, headers).end(body);

  it.each([
    ['ThrottlingException', 400, 'transient', true],
    ['ProvisionedThroughputExceededException', 400, 'transient', true],
    ['TransactionConflictException', 400, 'transient', true],
    ['InternalServerError', 500, 'transient', false],
    ['ValidationException', 400, 'permanent', true],
  ])("takes DynamoDB's %s (%i) as %s", async (name, status, kind, noEffect) => {
    const error = await errorFrom(DynamoDB, reply(status, JSON.stringify({ __type: name })));
    expect(verdictOf(error)).toMatchObject({ kind, status, noEffect });
    expect(matches(name, error)).toBe(true);
  });

  it.each([
    ['SlowDown', 503, 'transient', false],
    ['RequestTimeout', 400, 'transient', true],
    ['InternalError', 500, 'transient', false],
    ['InvalidArgument', 400, 'permanent', true],
  ])("takes S3's %s (%i) as %s", async (name, status, kind, noEffect) => {
    const error = await errorFrom(S3, reply(status, `<Error><Code>${name}</Code></Error>`));
    expect(verdictOf(error)).toMatchObject({ kind, status, noEffect });
  });

  it('reads Retry-After', async () => {
    const body = '{"__type":"TooManyRequestsException"}';
    const error = await errorFrom(DynamoDB, reply(429, body, { 'Retry-After': 2 }));
    expect(classify(error)).toMatchObject({ kind: 'transient', retryAfterMs: 2000 });
  });

  it('sees the 502 in the SyntaxError for an HTML body', async () => {
    const error = await errorFrom(DynamoDB, reply(502, '<html>'));
    expect(error.name).toBe('SyntaxError');
    expect(classify(error)).toMatchObject({ kind: 'transient', status: 502 });
  });

  it('takes a refusal as unsent only if the SDK made one attempt', async () => {
    expect(verdictOf(await errorFrom(DynamoDB))).toMatchObject({
      kind: 'transient',
      noEffect: true,
    });
    const retried = await errorFrom(DynamoDB, undefined, { maxAttempts: 2 });
    expect(verdictOf(retried)).toMatchObject({ kind: 'transient', noEffect: false });
  });

  it('takes a reset and both kinds of timeout as transient, and an abort as permanent', async () => {
    const hang = () => {};
    const requestHandler = { requestTimeout: 20, throwOnRequestTimeout: true };
    for (const error of [
      await errorFrom(DynamoDB, (request) => request.socket.resetAndDestroy()),
      await errorFrom(DynamoDB, hang, { requestHandler }),
      await errorFrom(DynamoDB, hang, {}, { abortSignal: AbortSignal.timeout(20) }),
    ]) {
      expect(verdictOf(error)).toMatchObject({ kind: 'transient', noEffect: false });
    }
    const aborted = await errorFrom(DynamoDB, hang, {}, { abortSignal: AbortSignal.abort() });
    expect(classify(aborted).kind).toBe('permanent');
  });
});

describe('ioredis', () => {
  function errorFrom(port: number, options: object) {
    const redis = new Redis({ host, port, disconnectTimeout: 0, ...options }).on('error', () => {});
    closeLater(() => redis.disconnect());
    return failureOf(redis.get('key'));
  }

  it.each([
    [{ maxRetriesPerRequest: 0 }, false],
    [{ enableOfflineQueue: false }, true],
    [{ retryStrategy: () => null }, false],
    [{ commandTimeout: 10 }, false],
  ])('takes a server that is down as transient under %o', async (options, noEffect) => {
    const error = await errorFrom(await freePort(), options);
    expect(verdictOf(error)).toMatchObject({ kind: 'transient', noEffect });
  });

  it.each([
    ['LOADING Redis is loading the dataset in memory', 'transient'],
    ["READONLY You can't write against a read only replica.", 'transient'],
    ['WRONGTYPE Operation against a key holding the wrong kind of value', 'permanent'],
  ])('takes the reply %s as %s', async (text, kind) => {
    const server = net.createServer((socket) =>
      socket.on('data', () => socket.write(`-${text}\r\n`)),
    );
    const options = { enableReadyCheck: false, disableClientInfo: true, protocol: 2 };
    expect(classify(await errorFrom(await listen(server), options)).kind).toBe(kind);
  });
});

describe('mysql2', () => {
  /** The server greets, lets anyone in, and hands the first query's socket to `onQuery`. */
  async function connect(onQuery: (socket: net.Socket) => unknown) {
    const server = net.createServer((socket) => {
      socket.write(
        packet(
          0,
          `\x0a8.0.0\0\x01\0\0\0saltsalt\0\x00\x82\x21\0\0\0\0\x15${'\0'.repeat(10)}saltsaltsalt\0`,
        ),
      );
      socket.once('data', () => {
        socket.write(packet(2, '\0\0\0\x02\0\0\0'));
        socket.once('data', () => onQuery(socket));
      });
    });
    const connection = mysql.createConnection({ host, port: await listen(server) });
    closeLater(() => connection.destroy());
    return connection.on('error', () => {}).promise();
  }

  const packet = (sequence: number, body: string) =>
    Buffer.from(String.fromCharCode(body.length, 0, 0, sequence) + body, 'latin1');

  it.each([
    ['ER_LOCK_DEADLOCK', 1213, '40001', 'conflict'],
    ['ER_LOCK_WAIT_TIMEOUT', 1205, 'HY000', 'conflict'],
    ['ER_LOCK_TABLE_FULL', 1206, 'HY000', 'conflict'],
    ['ER_CON_COUNT_ERROR', 1040, '08004', 'transient'],
    ['ER_TOO_MANY_USER_CONNECTIONS', 1203, '42000', 'transient'],
    ['ER_QUERY_TIMEOUT', 3024, 'HY000', 'transient'],
    ['ER_DUP_ENTRY', 1062, '23000', 'permanent'],
    ['ER_CHECK_CONSTRAINT_VIOLATED', 3819, 'HY000', 'permanent'],
    ['ER_PARSE_ERROR', 1064, '42000', 'permanent'],
    ['ER_ACCESS_DENIED_ERROR', 1045, '28000', 'permanent'],
  ])('takes %s (%i, %s) as %s', async (code, errno, state, kind) => {
    const body = `\xff${String.fromCharCode(errno & 255, errno >> 8)}#${state}no`;
    const connection = await connect((socket) => socket.write(packet(1, body)));
    const error = await failureOf(connection.query('select 1'));
    expect(classify(error).kind).toBe(kind);
    for (const matcher of [code, String(errno), state]) expect(matches(matcher, error)).toBe(true);
  });

  it('takes a lost connection, and the next query on it, as transient', async () => {
    const connection = await connect((socket) => socket.end());
    for (const query of ['select 1', 'select 2']) {
      const verdict = verdictOf(await failureOf(connection.query(query)));
      expect(verdict).toMatchObject({ kind: 'transient', noEffect: false });
    }
  });
});

describe('mongodb', () => {
  /** Answers the handshake as a standalone server, and an insert with `failure`, or else hangs up. */
  function server(failure?: object) {
    return net.createServer((socket) =>
      socket.on('data', (request) => {
        const isInsert = request.includes('insert');
        if (isInsert && !failure) return socket.destroy();
        const hello = { ok: 1, isWritablePrimary: true, minWireVersion: 0, maxWireVersion: 21 };
        const document = BSON.serialize(isInsert ? failure : hello);
        const header = Buffer.alloc(21);
        header.writeInt32LE(header.length + document.length, 0);
        request.copy(header, 8, 4, 8);
        header.writeInt32LE(2013, 12); // OP_MSG
        socket.write(Buffer.concat([header, document]));
      }),
    );
  }

  function errorFrom(port: number, options = {}) {
    const client = new MongoClient(`mongodb://${host}:${port}`, {
      directConnection: true,
      retryWrites: false,
      serverApi: '1',
      ...options,
    });
    closeLater(() => client.close());
    return failureOf(client.db('test').collection('things').insertOne({}));
  }

  it.each([
    ['WriteConflict', 112, 'conflict'],
    ['NoSuchTransaction', 251, 'conflict'],
    ['NotWritablePrimary', 10107, 'transient'],
    ['HostUnreachable', 6, 'transient'],
    ['Unauthorized', 13, 'permanent'],
    ['AtlasError', 8000, 'unknown'],
  ])('takes %s (%i) as %s', async (codeName, code, kind) => {
    const error = await errorFrom(await listen(server({ ok: 0, errmsg: 'no', code, codeName })));
    expect(classify(error).kind).toBe(kind);
    expect(matches(codeName, error)).toBe(true);
  });

  it('goes by the label TransientTransactionError', async () => {
    const failure = { ok: 0, errmsg: 'no', code: 24, errorLabels: ['TransientTransactionError'] };
    const error = await errorFrom(await listen(server(failure)));
    expect(classify(error).kind).toBe('conflict');
    expect(matches('TransientTransactionError', error)).toBe(true);
  });

  it('takes a duplicate key as permanent', async () => {
    const failure = { ok: 1, n: 0, writeErrors: [{ index: 0, code: 11000, errmsg: 'duplicate' }] };
    const error = await errorFrom(await listen(server(failure)));
    expect(classify(error).kind).toBe('permanent');
    expect(matches('11000', error)).toBe(true);
  });

  it('takes a lost connection and a server that is down as transient', async () => {
    const lost = await errorFrom(await listen(server()));
    expect(verdictOf(lost)).toMatchObject({ kind: 'transient', noEffect: false });
    const down = await errorFrom(await freePort(), { serverSelectionTimeoutMS: 50 });
    expect(classify(down).kind).toBe('transient');
  });
});

// Built by hand, to cover the shapes of versions before 7 too.
describe('Prisma', () => {
  const prisma = (name: string, fields: object, message = '') =>
    Object.assign(new Error(message), { name, ...fields });
  const known = (code: string, meta = {}) =>
    prisma('PrismaClientKnownRequestError', { code, meta });
  const adapter = (cause: object) => prisma('DriverAdapterError', { cause });
  const driverAdapterError = adapter({ kind: 'postgres', originalCode: '40P01' });
  const engineText = `${'query '.repeat(200)}QueryError(PostgresError { code: "40P01", message: "" })`;

  it.each([
    ['P2034', known('P2034'), 'conflict'],
    ['a raw deadlock', known('P2010', { code: '40P01' }), 'conflict'],
    ['a raw MySQL deadlock', known('P2010', { code: '1213' }), 'conflict'],
    ['a raw MariaDB snapshot conflict', known('P2010', { code: '1020' }), 'conflict'],
    ['raw bad SQL on MySQL', known('P2010', { code: '1064' }), 'permanent'],
    ['a raw deadlock through an adapter', known('P2010', { driverAdapterError }), 'conflict'],
    ['a conflict at commit', adapter({ kind: 'TransactionWriteConflict' }), 'conflict'],
    ['an unmapped deadlock', prisma('PrismaClientUnknownRequestError', {}, engineText), 'conflict'],
    ['P2024', known('P2024'), 'transient'],
    ['P1001', prisma('PrismaClientInitializationError', { errorCode: 'P1001' }), 'transient'],
    ['P1000', prisma('PrismaClientInitializationError', { errorCode: 'P1000' }), 'permanent'],
    ['P2002', known('P2002'), 'permanent'],
    ['P2025', known('P2025'), 'permanent'],
    ['a raw unique violation', known('P2010', { code: '23505' }), 'permanent'],
    ['a malformed query', prisma('PrismaClientValidationError', {}), 'permanent'],
  ])('%s', (_, error, kind) => expect(classify(error).kind).toBe(kind));
});
