import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { Client as Elasticsearch } from '@elastic/elasticsearch';
import got from 'got';
import OpenAI from 'openai';
import Stripe from 'stripe';
import { callee, inTurn, ok, reset, status } from '../instrument/http-client/callee.js';
import { start } from '../instrument/http-client/start.js';
import { closeAfterTest } from '../support/apps.js';
import { httpError } from '../support/entry-points.js';

process.env.AWS_EC2_METADATA_DISABLED = 'true';

/** Each with its default number of retries. */
const sdks = {
  OpenAI: async (baseURL) => new OpenAI({ baseURL, apiKey: 'dummy' }).models.list(),
  'OpenAI, by POST': async (baseURL) =>
    new OpenAI({ baseURL, apiKey: 'dummy' }).post('/responses', { body: {} }),
  Stripe(url) {
    const { hostname: host, port } = new URL(url);
    return new Stripe('sk_test_dummy', { host, port, protocol: 'http' }).balance.retrieve();
  },
  AWS(endpoint) {
    const credentials = { accessKeyId: 'dummy', secretAccessKey: 'dummy' };
    const client = new S3Client({ endpoint, credentials, region: 'eu', forcePathStyle: true });
    closeAfterTest({ close: async () => client.destroy() });
    return client.send(new GetObjectCommand({ Bucket: 'b', Key: 'k' }));
  },
  Elasticsearch: (node) => closeAfterTest(new Elasticsearch({ node })).info(),
  got: async (url) => got(url, { retry: { backoffLimit: 1, noise: 0 } }),
};

it.each([
  ['OpenAI', 503, 3],
  ['OpenAI, by POST', 429, 3],
  ['Stripe', 503, 3],
  ['AWS', 503, 3],
  ['Elasticsearch', 503, 4],
  ['got', 503, 3],
])('%s meets a %d: %d requests in all', async (name, code, requests) => {
  const { attemptsOf } = await start();
  const body = JSON.stringify({ error: { message: 'Busy' } });
  const headers = { 'retry-after-ms': '1', 'content-type': 'application/json' };
  const { url, received } = await callee((response) => response.writeHead(code, headers).end(body));
  expect(await attemptsOf(() => sdks[name](url))).toBe(1);
  expect(received).toHaveLength(requests);
});

it('counts requests that got no answer', async () => {
  const { attemptsOf } = await start();
  const { url, received } = await callee(reset);
  await attemptsOf(() => sdks.got(url));
  expect(received).toHaveLength(3);
});

it('makes another attempt while maxAttempts has room', async () => {
  const { attemptsOf } = await start();
  const { url, received } = await callee(status(503));
  expect(await attemptsOf(() => sdks.got(url), { maxAttempts: 6 })).toBe(2);
  expect(received).toHaveLength(6);
});

it('keeps the calls around it from retrying too', async () => {
  const { attemptsOf, call } = await start();
  const { url, received } = await callee(status(503));
  await attemptsOf(() => call(() => sdks.got(url), { maxAttempts: 1 }));
  expect(received).toHaveLength(3);
});

it('does not count a request that the client has got through', async () => {
  const { attemptsOf } = await start();
  const { url } = await callee(inTurn(status(503), status(503), ok));
  expect(await attemptsOf(() => sdks.got(url).then(() => Promise.reject(httpError(503))))).toBe(3);
});

it('does not count failures that the method has got over', async () => {
  const { attemptsOf } = await start();
  const { url } = await callee(status(503));
  const work = async () => {
    for (let count = 0; count < 3; count++) await fetch(`${url}optional`);
    throw httpError((await fetch(url)).status);
  };
  expect(await attemptsOf(work)).toBe(3);
});

it.each([
  ['side by side', (url) => Promise.all([fetch(url), fetch(url), fetch(url)])],
  [
    'to other URLs',
    async (url) => [await fetch(`${url}a`), await fetch(`${url}b`), await fetch(url)],
  ],
])('does not count requests %s', async (_, send) => {
  const { attemptsOf } = await start();
  const { url } = await callee(status(503));
  expect(await attemptsOf(() => send(url).then(() => Promise.reject(httpError(503))))).toBe(3);
});
