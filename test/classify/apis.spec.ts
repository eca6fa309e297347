import https from 'node:https';
import Anthropic from '@anthropic-ai/sdk';
import axios from 'axios';
import { build } from 'esbuild';
import got from 'got';
import { isTransient } from 'nestjs-retryable';
import OpenAI from 'openai';
import { freePort } from '../support/free-port.js';
import { closeAll, failureOf, listen, selfSigned } from './loopback.js';
import { answering, firstWaitOf, outcomeOf, PERMANENT, RETRIED, serve } from './outcome.js';
import { sdks, type Sdk } from './sdks.js';

afterEach(closeAll);

const post = (sdk: Sdk, url: string) => outcomeOf(() => sdks[sdk](url, { write: true }));

describe.each(['Stripe', 'OpenAI', 'Anthropic', 'Google', 'Elasticsearch'] as const)(
  '%s',
  (sdk) => {
    const onlyTransient = { retryOn: isTransient };

    it('takes a refused connection as transient, and sends a POST again', async () => {
      const url = `http://127.0.0.1:${await freePort()}`;
      const outcome = await outcomeOf(() => sdks[sdk](url, { write: true }), onlyTransient);
      expect(outcome).toMatchObject(RETRIED);
    });

    it('takes a reset as transient, and sends only a GET again', async () => {
      const url = await serve((request) => request.socket.resetAndDestroy());
      // After a reset Stripe tries once more, whatever its settings, and that counts.
      const retried = sdk === 'Stripe' ? { ...RETRIED, attempts: 2 } : RETRIED;
      expect(await outcomeOf(() => sdks[sdk](url), onlyTransient)).toMatchObject(retried);
      expect((await post(sdk, url)).attempts).toBe(1);
    });

    it('takes its own timeout as transient', async () => {
      const url = await serve(() => {});
      const outcome = await outcomeOf(() => sdks[sdk](url, { timeout: 20 }), onlyTransient);
      expect(outcome).toMatchObject(RETRIED);
    });
  },
);

it.each(['OpenAI', 'Anthropic', 'Google', 'Azure', 'Octokit', 'Elasticsearch'] as const)(
  '%s: an untrusted certificate is permanent',
  async (sdk) => {
    const url = `https://127.0.0.1:${await listen(https.createServer(selfSigned()))}`;
    expect(await outcomeOf(() => sdks[sdk](url))).toMatchObject(PERMANENT);
  },
);

describe('a rate limit that only the body shows', () => {
  const google = (reason: string) => ({
    error: { code: 403, message: 'No', errors: [{ reason }] },
  });

  it.each(['Google', 'axios', 'got'] as const)("%s: Google's 403 is retried", async (sdk) => {
    for (const body of [
      google('userRateLimitExceeded'),
      google('rateLimitExceeded'),
      google('sharingRateLimitExceeded'),
      { error: { code: 403, details: [{ reason: 'RATE_LIMIT_EXCEEDED' }] } },
    ]) {
      expect(await post(sdk, await answering(403, {}, body))).toMatchObject(RETRIED);
    }
    const forTheDay = await answering(403, {}, google('dailyLimitExceeded'));
    expect(await post(sdk, forTheDay)).toMatchObject(PERMANENT);
  });

  it("Google's 403 is retried for a download, whose body is left as bytes", async () => {
    const url = await answering(403, {}, google('userRateLimitExceeded'));
    const downloads = [
      () => axios.get(url, { responseType: 'arraybuffer', proxy: false }),
      () => got(url, { responseType: 'buffer', retry: { limit: 0 } }),
    ];
    for (const download of downloads) expect(await outcomeOf(download)).toMatchObject(RETRIED);
  });

  it("Stripe's 400 is retried", async () => {
    const url = await answering(400, {}, { error: { code: 'rate_limit' } });
    expect(await post('Stripe', url)).toMatchObject(RETRIED);
  });

  it("GitHub's secondary limit is retried after a minute", async () => {
    const url = await answering(403, {}, { message: 'You have exceeded a secondary rate limit.' });
    expect(await firstWaitOf(() => sdks.Octokit(url, { write: true }))).toBe(60_000);
  });
});

it.each(['OpenAI', 'axios', 'got'] as const)('%s: insufficient_quota is permanent', async (sdk) => {
  const limited = (code: string) => answering(429, {}, { error: { code, type: code } });
  expect(await post(sdk, await limited('insufficient_quota'))).toMatchObject(PERMANENT);
  expect(await post(sdk, await limited('rate_limit_exceeded'))).toMatchObject(RETRIED);
});

it.each([
  ['Stripe', 'stripe-should-retry'],
  ['OpenAI', 'x-should-retry'],
  ['Anthropic', 'x-should-retry'],
] as const)('%s: a 409 is retried as the SDK would, unless %s is false', async (sdk, header) => {
  const conflict = (headers = {}) => answering(409, headers, { error: { message: 'In use' } });
  expect(await post(sdk, await conflict())).toMatchObject(RETRIED);
  expect(await post(sdk, await conflict({ [header]: 'false' }))).toMatchObject(PERMANENT);
  expect(await post('axios', await conflict())).toMatchObject(PERMANENT);
});

it("takes no 503 for a cancellation because it passes on the words of OpenAI's", async () => {
  const url = await answering(503, {}, { message: 'Request was aborted.' });
  expect(await outcomeOf(() => sdks.Octokit(url))).toMatchObject(RETRIED);
});

it("takes a rate limit in the middle of OpenAI's stream as transient", async () => {
  const event = { error: { type: 'tokens', code: 'rate_limit_exceeded' } };
  const baseURL = await serve((_, response) => response.end(`data: ${JSON.stringify(event)}\n\n`));
  const client = new OpenAI({ baseURL, apiKey: 'dummy', maxRetries: 0 });
  const read = async () => {
    const request = { model: 'dummy', messages: [], stream: true as const };
    await (await client.chat.completions.create(request))[Symbol.asyncIterator]().next();
  };
  expect(await outcomeOf(read, { idempotent: true })).toMatchObject(RETRIED);
});

it("takes an overload in the middle of Anthropic's stream as transient", async () => {
  const event = { type: 'error', error: { type: 'overloaded_error', message: 'Overloaded' } };
  const baseURL = await serve((_, response) =>
    response.end(`event: error\ndata: ${JSON.stringify(event)}\n\n`),
  );
  const client = new Anthropic({ baseURL, apiKey: 'dummy', maxRetries: 0 });
  const read = async () => {
    const request = { model: 'dummy', max_tokens: 1, messages: [], stream: true as const };
    await (await client.messages.create(request))[Symbol.asyncIterator]().next();
  };
  expect(await outcomeOf(read, { idempotent: true })).toMatchObject(RETRIED);
});

it('retries the 400 after which the AWS SDK has corrected its clock', async () => {
  const date = new Date(Date.now() + 3_600_000).toUTCString();
  const url = await serve((_, response) =>
    response.writeHead(400, { date }).end('<Error><Code>RequestTimeTooSkewed</Code></Error>'),
  );
  expect(await outcomeOf(() => sdks.AWS(url))).toMatchObject(RETRIED);
});

it("knows OpenAI's errors after a minifier has renamed their classes", async () => {
  const { outputFiles } = await build({
    stdin: { contents: "export { default } from 'openai'", resolveDir: process.cwd() },
    bundle: true,
    minify: true,
    write: false,
    globalName: 'sdk',
  });
  // oxlint-disable-next-line typescript/no-implied-eval -- runs the bundle that was just built
  const Minified = new Function(`${outputFiles[0].text}; return sdk.default`)();
  const client = new Minified({ baseURL: await serve(() => {}), apiKey: 'dummy', maxRetries: 0 });

  const timedOut = await failureOf(client.models.list({ timeout: 20 }));
  expect(timedOut.constructor.name).not.toMatch(/Error/);
  expect(isTransient(timedOut)).toBe(true);
  const cancelled = await outcomeOf(() => client.models.list({ signal: AbortSignal.abort() }));
  expect(cancelled).toMatchObject(PERMANENT);
});
