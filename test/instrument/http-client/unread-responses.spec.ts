import { once } from 'node:events';
import http from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { BadGatewayException, Logger } from '@nestjs/common';
import axios from 'axios';
import * as undici from 'undici';
import { failureOf } from '../../classify/loopback.js';
import { closeAfterTest } from '../../support/apps.js';
import { callee, inTurn, ok, until, type Answer } from './callee.js';
import { start } from './start.js';

Logger.overrideLogger(false);

const PAGE = 'x'.repeat(2_000_000);
const page =
  (status: number, body = PAGE): Answer =>
  (response) =>
    response.writeHead(status).end(body);

function poolsOfOne() {
  const dispatcher = new undici.Agent({ connections: 1 });
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
  closeAfterTest({ close: async () => (agent.destroy(), dispatcher.destroy()) });
  return { dispatcher, agent };
}

/** Each gives the status, and leaves the body unread. */
const clients: Record<string, (url: string, pools: any) => Promise<number>> = {
  fetch: async (url, { dispatcher }) => (await fetch(url, { dispatcher })).status,
  undici: async (url, { dispatcher }) => (await undici.request(url, { dispatcher })).statusCode,
  'node:http': async (url, { agent }) =>
    (await once(http.get(url, { agent }), 'response'))[0].statusCode,
  axios: async (url, { agent }) =>
    (await axios.get(url, { httpAgent: agent, responseType: 'stream', proxy: false })).status,
};

describe.each(Object.entries(clients))('a response that %s has left unread', (_, get) => {
  it.each([
    ['a long error page', page(503)],
    ['a short one', page(503, 'down')],
    ['a long success', page(200)],
  ])('does not keep the only connection from the retry: %s', async (_, first) => {
    const { call } = await start();
    const { url } = await callee(inTurn(first, ok));
    const pools = poolsOfOne();
    let attempts = 0;
    const work = async () => {
      attempts++;
      const status = await get(url, pools);
      if (attempts === 1) throw new Error('Failed');
      return status;
    };
    expect(await call(work, { attemptTimeout: '5s' })).toBe(200);
    expect(attempts).toBe(2);
  });
});

it.each([
  ['fails with an error of its own', new Error('Failed'), {}],
  ['fails with an exception', new BadGatewayException(), {}],
  ['is saved by its fallback', new Error('Failed'), { fallback: () => 'saved' }],
])('leaves no socket open when a call %s', async (_, error, options) => {
  const { call } = await start();
  const { url, received } = await callee(page(503));
  const kept: Response[] = [];
  const work = async () => {
    kept.push(await fetch(url));
    throw error;
  };
  await Promise.allSettled([call(work, options)]);
  await Promise.all(received.map(({ closed }) => closed));
  expect(received).toHaveLength(3);
});

it("leaves the last error's own response for the caller to read", async () => {
  const { call } = await start();
  const { url } = await callee(page(503));
  const error = await failureOf(call(() => clients.axios(url, poolsOfOne())));
  expect(await text(error.response.data)).toHaveLength(PAGE.length);
});

it('leaves alone a download that someone is still reading', async () => {
  const { call } = await start();
  const { url } = await callee(page(200));
  let length = 0;
  let download: Promise<void> | undefined;
  const slowly = async ({ body }: Response) => {
    for await (const chunk of body!) length += (await sleep(2, chunk)).length;
  };
  await call(async () => {
    if (download) return;
    download = fetch(url).then(slowly);
    await until(() => length > 0);
    throw new Error('Something else failed');
  });
  await download;
  expect(length).toBe(PAGE.length);
});
