import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Controller,
  Post,
  RequestTimeoutException,
  UseInterceptors,
  type NestInterceptor,
} from '@nestjs/common';
import { Test } from '@nestjs/testing';
import axios from 'axios';
import { throwError, timeout } from 'rxjs';
import { fetch as undiciFetch, ProxyAgent } from 'undici';
import { boot, closeAfterTest } from '../support/apps.js';
import { closeAll, closeLater, listen } from './loopback.js';
import { answering, firstWaitOf, outcomeOf, serve } from './outcome.js';
import { sdks, type Sdk } from './sdks.js';

afterEach(closeAll);

const all = Object.keys(sdks) as Sdk[];
// The AWS call is always a GET.
const writers = all.filter((sdk) => sdk !== 'AWS');

async function attemptsOn(sdk: Sdk, url: Promise<string>, write = false) {
  const target = await url;
  return (await outcomeOf(() => sdks[sdk](target, { write }))).attempts;
}

describe('a write', () => {
  it('runs once when a timeout interceptor answers 408 and its handler runs on', async () => {
    let runs = 0;
    const late = () => throwError(() => new RequestTimeoutException());
    const limit: NestInterceptor = {
      intercept: (_, next) => next.handle().pipe(timeout({ first: 5, with: late })),
    };
    @Controller()
    class Orders {
      @Post()
      @UseInterceptors(limit)
      async place() {
        runs++;
        await sleep(50);
      }
    }
    const module = await Test.createTestingModule({ controllers: [Orders] }).compile();
    const app = closeAfterTest(module.createNestApplication());
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const { error } = await outcomeOf(() => sdks.axios(url, { write: true }));
    expect([error.status, runs]).toEqual([408, 1]);
  });

  it.each(writers)('%s: is not repeated after a 408, though a read is', async (sdk) => {
    expect(await attemptsOn(sdk, answering(408, {}, { error: {} }), true)).toBe(1);
    expect(await attemptsOn(sdk, answering(408, {}, { error: {} }))).toBe(3);
  });

  it.each(writers)('%s: is repeated after a 529', async (sdk) => {
    expect(await attemptsOn(sdk, answering(529, {}, { error: {} }), true)).toBe(3);
  });

  it.each([
    ['LOCK', 1],
    ['PURGE', 1],
    ['SOURCE', 1],
    ['PUT', 3],
    ['PROPFIND', 3],
    ['SEARCH', 3],
  ])('is any method that is not idempotent: %s is sent %i times', async (method, attempts) => {
    const url = await answering(500);
    expect(await outcomeOf(() => axios({ url, method, proxy: false }))).toMatchObject({ attempts });
    const viaFetch = async () => Promise.reject(await fetch(url, { method }));
    expect(await outcomeOf(viaFetch)).toMatchObject({ attempts });
  });

  it('is not the CONNECT that a read sends to its proxy', async () => {
    const proxy = http.createServer().on('connect', (_, socket) => socket.resetAndDestroy());
    const dispatcher = new ProxyAgent(`http://127.0.0.1:${await listen(proxy)}`);
    closeLater(() => dispatcher.destroy());
    const url = (await answering(200)).replace('http', 'https');
    expect((await outcomeOf(() => undiciFetch(url, { dispatcher }))).attempts).toBe(3);
  });

  it('is not the method of a JSON-RPC call', async () => {
    const error = Object.assign(new Error('No block'), { request: { method: 'eth_call' } });
    expect((await outcomeOf(() => Promise.reject(error))).attempts).toBe(3);
  });

  it('is not made safe by the end of a quota on a 503', async () => {
    expect(await attemptsOn('axios', answering(503, { 'ratelimit-reset': 0 }), true)).toBe(1);
  });
});

describe.each(['x-should-retry', 'stripe-should-retry'])('%s: true', (header) => {
  const invited = (status: number) => answering(status, { [header]: 'true' }, { error: {} });

  it.each(all)('%s: makes a 409 retryable', async (sdk) => {
    expect(await attemptsOn(sdk, invited(409), true)).toBe(3);
  });

  it.each(writers)('%s: makes no write safe', async (sdk) => {
    expect(await attemptsOn(sdk, invited(500), true)).toBe(1);
  });
});

describe('a 403', () => {
  it.each(all)('%s: is a rate limit if it has Retry-After', async (sdk) => {
    expect(await attemptsOn(sdk, answering(403, { 'retry-after': 0 }, { error: {} }), true)).toBe(
      3,
    );
    expect(await attemptsOn(sdk, answering(403, {}, { error: {} }))).toBe(1);
  });

  it('is retried as a Response that the method returns', async () => {
    let requests = 0;
    const url = await serve((_, response) =>
      response.writeHead(++requests < 3 ? 403 : 200, { 'retry-after': 0 }).end(),
    );
    const { retry } = await boot();
    expect((await retry.execute(() => fetch(url), { backoff: 1 })).status).toBe(200);
  });

  it.each([{ 'x-ratelimit-remaining': 4999 }, {}])('is final with a quota of %p', async (left) => {
    expect(await attemptsOn('Octokit', answering(403, { ...left, 'x-ratelimit-reset': 1 }))).toBe(
      1,
    );
  });
});

describe('the wait', () => {
  const sentAt = Date.UTC(2030, 0);
  const date = new Date(sentAt).toUTCString();
  const inSevenSeconds = sentAt / 1000 + 7;

  it.each([
    [429, { 'retry-after': inSevenSeconds }, 7000],
    [429, { 'retry-after': inSevenSeconds * 1000 }, 7000],
    [429, { 'retry-after': inSevenSeconds - 60 }, 1],
    [403, { 'retry-after': 7 }, 7000],
    [500, { 'x-amz-retry-after': 1500 }, 1500],
    [429, { 'x-ms-retry-after-ms': 1500, 'retry-after': 2 }, 1500],
    [429, { 'ratelimit-reset': 7 }, 7000],
    [503, { 'ratelimit-reset': 7 }, 7000],
    [429, { 'x-rate-limit-reset': inSevenSeconds }, 7000],
    [403, { 'x-ratelimit-remaining': 0, 'x-ratelimit-reset': inSevenSeconds }, 7000],
    [429, { ratelimit: 'limit=10, remaining=0, reset=7' }, 7000],
    [429, { ratelimit: '"day";r=900;t=50000, "burst";r=0;t=7' }, 7000],
    [429, { 'retry-after': 2, 'ratelimit-reset': 7 }, 2000],
    [429, { 'ratelimit-remaining': 40, 'ratelimit-reset': 7 }, 1],
    [500, { 'ratelimit-reset': 7 }, 1],
  ])('after a %i with %j is %i ms', async (status, headers, expected) => {
    const url = await answering(status, { date, ...headers });
    for (const sdk of ['fetch', 'axios', 'Octokit', 'AWS', 'Azure'] as const) {
      expect([sdk, await firstWaitOf(() => sdks[sdk](url))]).toEqual([sdk, expected]);
    }
  });
});
