import { broken, httpError } from '../support/entry-points.js';
import { startPglite } from '../support/pglite-server.js';
import { eventually, startApp, type QueueServer } from './queue-app.js';

const HOUR = 3_600_000;
let server: QueueServer;

beforeAll(async () => {
  server = { ...(await startPglite()), options: { pollInterval: 25 } };
}, 120_000);
afterAll(() => server.stop());

async function waitAfter(retryAfter: number, setup = {}) {
  const work = broken(httpError(429, { 'retry-after': String(retryAfter) }));
  const { orders, events, logs } = await startApp(server, { deferred: {}, work, ...setup });
  await orders.notify();
  await eventually(() => expect(events).toMatchObject([{ type: 'retry' }]));
  const { waitMs } = events[0];
  return { waitMs, logged: logs.some((line) => line.includes('Retry-After asks for')) };
}

it.each([
  ['within the longest backoff', 600, { waitMs: 600_000, logged: false }],
  ['beyond it, with a line in the log', 7200, { waitMs: 2 * HOUR, logged: true }],
  ['of a year for a day only', 365 * 86_400, { waitMs: 24 * HOUR, logged: true }],
])('a job waits out a Retry-After %s', async (_, seconds, expected) => {
  expect(await waitAfter(seconds)).toEqual(expected);
});

it("a job waits as long as a named policy's maxRetryAfter allows", async () => {
  const setup = { deferred: 'slow', retry: { policies: { slow: { maxRetryAfter: '72h' } } } };
  expect(await waitAfter(365 * 86_400, setup)).toMatchObject({ waitMs: 72 * HOUR });
});

it('a job waits until the time that a Retry-After gives as a Unix time', async () => {
  const { waitMs } = await waitAfter(Math.round(Date.now() / 1000) + 600);
  expect(waitMs).toBeGreaterThan(500_000);
  expect(waitMs).toBeLessThan(602_000);
});
