import { createReadStream } from 'node:fs';
import { open as openFile } from 'node:fs/promises';
import { request } from 'node:http';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { createGzip } from 'node:zlib';
import { PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { Injectable, Logger } from '@nestjs/common';
import archiver from 'archiver';
import axios from 'axios';
import FormData from 'form-data';
import got from 'got';
import ky from 'ky';
import { Retryable } from 'nestjs-retryable';
import * as undici from 'undici';
import { failureOf } from '../../classify/loopback.js';
import { boot } from '../../support/apps.js';
import { callee, inTurn, ok, status } from './callee.js';
import { answerTo, read } from './clients.js';
import { start } from './start.js';

Logger.overrideLogger(false);

const FILE = fileURLToPath(import.meta.url);
const PUT = { method: 'PUT', duplex: 'half' } as const;

async function* lines() {
  yield Buffer.from('first\n');
  yield Buffer.from('second\n');
}

function zip() {
  const archive = archiver('zip');
  void archive.append('text', { name: 'a.txt' }).finalize();
  return archive;
}

function form(file: Readable = createReadStream(FILE)) {
  const data = new FormData();
  data.append('file', file);
  return data;
}

/** Each throws a plain error or the client's own for a 503. */
const senders: Record<string, (url: string, body: any) => Promise<unknown>> = {
  fetch: async (url, body) => read(await fetch(url, { ...PUT, body })),
  "undici's fetch": async (url, body) => read(await undici.fetch(url, { ...PUT, body })),
  "undici's request": async (url, body) => {
    const response = await undici.request(url, { ...PUT, body });
    return read({ ok: response.statusCode === 200, text: () => response.body.text() });
  },
  'node:http': (url, body) => answerTo(body.pipe(request(url, PUT))),
  axios: (url, body) => axios.put(url, body, { proxy: false }),
  ky: (url, body) => ky.put(url, { body, retry: 0 }).text(),
  got: (url, body) => got.put(url, { body, retry: { limit: 0 } }),
};

const file = () => createReadStream(FILE);
const same = (source: unknown) => source;

/** The source, and what an attempt makes of it. */
const bodies: Record<string, [() => any, (source: any) => unknown]> = {
  'a file': [file, same],
  'an archive': [zip, same],
  'a form': [form, same],
  'a generator': [lines, same],
  'a web stream': [() => Readable.toWeb(file()), same],
  'a file in a new gzip stream': [file, (source) => source.pipe(createGzip())],
  'a generator behind gzip': [lines, (source) => Readable.from(source).pipe(createGzip())],
  'a file in a new form': [file, form],
  'a generator in a new stream': [lines, (source) => Readable.from(source)],
};

const everyClient = [
  'a generator behind gzip',
  'a file',
  'a file in a new gzip stream',
  'a generator in a new stream',
];
const cases = Object.entries({
  fetch: [...everyClient, 'a generator', 'a web stream'],
  ky: ['a web stream'],
  "undici's fetch": ['a generator', 'a generator in a new stream'],
  "undici's request": [...everyClient, 'a generator'],
  'node:http': [...everyClient, 'an archive', 'a form'],
  axios: [...everyClient, 'an archive', 'a form', 'a file in a new form'],
  // got itself refuses a stream that has ended.
  got: ['a file in a new gzip stream', 'a generator in a new stream', 'a generator'],
}).flatMap(([client, names]) => names.map((name) => [name, client]));

describe.each(cases)('a PUT of %s by %s that is answered 503', (name, client) => {
  const [open, wrap] = bodies[name];

  it('ends with that answer if the source is from outside the call', async () => {
    const { call, metrics } = await start();
    const { url, received } = await callee(inTurn(status(503), ok));
    const source = open();
    const errors: unknown[] = [];
    const work = () =>
      senders[client](url, wrap(source)).catch((error) =>
        Promise.reject((errors[errors.length] = error)),
      );
    expect(await failureOf(call(work))).toBe(errors[0]);
    expect(received).toHaveLength(1);
    expect(metrics.get('execute').stopped.unsafeWrite).toBe(1);
  });

  it('is sent again whole if each attempt opens its own', async () => {
    const { call } = await start();
    const { url, received } = await callee(inTurn(status(503), ok));
    await call(() => senders[client](url, wrap(open())));
    const [first, second] = received.map(({ body }) => body.length);
    expect(first).toBeGreaterThan(0);
    expect(second).toBe(first);
  });
});

it('gives back the 503 itself, with its body, if the method returns it', async () => {
  const { call } = await start();
  const { url, received } = await callee(inTurn(status(503), ok));
  const body = file();
  const response = await call(() => fetch(url, { ...PUT, body }));
  expect([response.status, await response.text(), received.length]).toEqual([503, '{}', 1]);
});

it('keeps an enclosing call from sending the stream again', async () => {
  const { call } = await start();
  const { url, received } = await callee(inTurn(status(503), ok));
  const body = file();
  const error = await failureOf(
    call(() => call(() => senders.axios(url, body), { maxAttempts: 1 })),
  );
  expect([error.status, received.length]).toEqual([503, 1]);
});

it('sends none of what is left of a stream that was read in part', async () => {
  const { call } = await start();
  const { url, server, received } = await callee();
  server.once('request', (_, response) => response.writeHead(503).end());
  const body = new Readable({ read() {} });
  body.push('the start');
  const onRetry = () => body.push('the rest') && body.push(null);
  const error = await failureOf(call(() => senders['node:http'](url, body.unpipe()), { onRetry }));
  expect([error.message, received.length]).toEqual(['The callee failed', 1]);
});

describe.each([
  ['an archive', zip],
  ['a form', form],
])('%s as an argument', (_, open) => {
  async function uploader() {
    @Injectable()
    class Files {
      runs = 0;

      @Retryable({ backoff: 0 })
      async put(url: string, body: unknown, failFirst = false) {
        if (++this.runs === 1 && failFirst) throw new Error('No token yet');
        return senders.axios(url, body);
      }
    }
    return (await boot({ providers: [Files] })).app.get(Files);
  }

  it('is not given to a retry once it has been read', async () => {
    const files = await uploader();
    const { url } = await callee(inTurn(status(503), ok));
    expect([(await failureOf(files.put(url, open()))).status, files.runs]).toEqual([503, 1]);
  });

  it('is given to a retry while it is unread', async () => {
    const files = await uploader();
    const { url, received } = await callee();
    await files.put(url, open(), true);
    expect(received[0].body.length).toBeGreaterThan(100);
  });
});

it('sends no empty body after a stream was read by an attempt that uploaded nothing', async () => {
  const { call } = await start();
  const [signer, store] = [await callee(inTurn(status(503), ok)), await callee()];
  const source = file();
  const work = async () => {
    const body = await buffer(source);
    await read(await fetch(signer.url));
    return fetch(store.url, { ...PUT, body });
  };
  expect([(await failureOf(call(work))).message, store.received]).toEqual([
    'The callee failed',
    [],
  ]);
});

it('sends no second stream of an open file, which would begin where the first ended', async () => {
  const { call } = await start();
  const { url, received } = await callee(inTurn(status(503), ok));
  const handle = await openFile(FILE);
  const work = () =>
    axios.put(`${url}?at=${received.length}`, handle.createReadStream({ autoClose: false }), {
      proxy: false,
    });
  const error = await failureOf(call(work));
  await handle.close();
  expect([error.status, received.length]).toEqual([503, 1]);
});

it("ends with the 503 when the AWS SDK is given a closure's stream", async () => {
  const { call } = await start();
  const { url, received } = await callee((response) =>
    response.writeHead(503).end('<Error><Code>SlowDown</Code></Error>'),
  );
  const credentials = { accessKeyId: 'a', secretAccessKey: 'b' };
  const logger = { debug() {}, info() {}, warn() {}, error() {} };
  const s3 = new S3Client({
    endpoint: url,
    forcePathStyle: true,
    region: 'x',
    credentials,
    maxAttempts: 1,
    logger,
  });
  const Body = Readable.from([Buffer.alloc(20_000)], { objectMode: false });
  const error = await failureOf(
    call(() =>
      s3.send(new PutObjectCommand({ Bucket: 'b', Key: 'k', Body, ContentLength: 20_000 })),
    ),
  );
  s3.destroy();
  expect([error.name, received.length]).toEqual(['SlowDown', 1]);
});

it('retries an upload of Buffers that begins with an empty request to the same URL', async () => {
  const { call } = await start();
  const { url, received } = await callee(inTurn(ok, status(503), ok));
  await call(() =>
    senders.axios(url, undefined).then(() => senders.axios(url, Buffer.from('part'))),
  );
  expect(received.map(({ body }) => body)).toEqual(['', 'part', '', 'part']);
});

it('uploads a download that the method has kept for its retry', async () => {
  const { call } = await start();
  const [origin, signer, store] = [
    await callee(),
    await callee(inTurn(status(503), ok)),
    await callee(),
  ];
  let source;
  await call(async () => {
    source ??= await axios.get(origin.url, { responseType: 'stream', proxy: false });
    await read(await fetch(signer.url));
    await senders.axios(store.url, source.data);
  });
  expect(store.received[0].body).toBe('{}');
});
