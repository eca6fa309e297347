import http from 'node:http';
import { GatewayTimeoutException, InternalServerErrorException } from '@nestjs/common';
import { classify } from '../../lib/classify/classify.js';
import { closeAll, failureOf, listen } from './loopback.js';
import { outcomeOf, PERMANENT } from './outcome.js';
import { sdks, type Sdk } from './sdks.js';

afterEach(closeAll);

/** The error of a request that is aborted, with `reason`, once the server has it. */
async function aborted(sdk: Sdk, reason?: unknown) {
  const controller = new AbortController();
  const port = await listen(http.createServer(() => controller.abort(reason)));
  return failureOf(sdks[sdk](`http://127.0.0.1:${port}`, { signal: controller.signal }));
}

const CANCELLED = { kind: 'permanent', cancelled: true };
const TIMED_OUT = { kind: 'transient', cancelled: false };
const withSignals = (Object.keys(sdks) as Sdk[]).filter((sdk) => sdk !== 'Stripe');

it.each(withSignals)("%s: an abort is the caller's cancellation, wrapped or not", async (sdk) => {
  const cause = await aborted(sdk);
  expect(classify(cause)).toMatchObject(CANCELLED);
  expect(classify(new Error('No answer', { cause }))).toMatchObject(CANCELLED);
  expect(classify(new InternalServerErrorException('x', { cause }))).toMatchObject(CANCELLED);
  expect(classify(new GatewayTimeoutException('x', { cause }))).toMatchObject(TIMED_OUT);
});

it.each(withSignals)('%s: a call whose request is aborted is not retried', async (sdk) => {
  expect(await outcomeOf(async () => Promise.reject(await aborted(sdk)))).toMatchObject(PERMANENT);
});

// fetch throws the reason itself, and Elasticsearch keeps only its text.
it.each(withSignals.filter((sdk) => sdk !== 'fetch' && sdk !== 'Elasticsearch'))(
  '%s: so is one with a reason',
  async (sdk) => {
    expect(classify(await aborted(sdk, new Error('The user left')))).toMatchObject(CANCELLED);
  },
);

// These drop the signal and its reason.
it.each(withSignals.filter((sdk) => !/OpenAI|Anthropic|Azure|Elasticsearch/.test(sdk)))(
  '%s: an abort by a timeout is transient',
  async (sdk) => {
    const reason = Object.assign(new Error('Too slow'), { name: 'TimeoutError' });
    expect(classify(await aborted(sdk, reason))).toMatchObject(TIMED_OUT);
  },
);

it('takes failures side by side for a cancellation only if all of them are', async () => {
  const abort = await aborted('fetch');
  expect(classify(new AggregateError([abort, await aborted('got')])).cancelled).toBe(true);
  expect(classify(new AggregateError([abort, new Error('x')])).cancelled).toBe(false);
});
