import { setImmediate } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import type { ExecuteOptions, RetryService } from 'nestjs-retryable';
import { boot } from '../support/apps.js';

setFlagsFromString('--expose-gc');
const gc = runInNewContext('gc') as () => void;

class Request {
  readonly tenant = 'acme';
}

type OptionsFor = (request: Request) => ExecuteOptions;

async function serve(retry: RetryService, optionsFor: OptionsFor): Promise<WeakRef<Request>> {
  const request = new Request();
  expect(await retry.execute(() => request.tenant, optionsFor(request))).toBe('acme');
  return new WeakRef(request);
}

it.each<[string, OptionsFor]>([
  ['fallback', (request) => ({ name: 'db', fallback: () => request })],
  ['onRetry', (request) => ({ onRetry: () => request })],
  ['retryOnResult', (request) => ({ retryOnResult: () => !request })],
  ['backoff', (request) => ({ backoff: () => request.tenant.length })],
  ['neverRetryOn', (request) => ({ neverRetryOn: [TypeError, () => !request] })],
  ['rule', (request) => ({ retryOn: [{ when: 503, backoff: () => request.tenant.length }] })],
  ['dependency', (request) => ({ dependency: () => request.tenant, onRetry: () => request })],
  ['policy', (request) => ({ policy: () => request.tenant })],
  ['signal', (request) => ({ signal: Object.assign(new AbortController().signal, { request }) })],
  [
    'config object',
    (request) => ({
      name: 'db',
      bulkhead: Object.create({ request }, { maxConcurrent: { value: 5, enumerable: true } }),
    }),
  ],
])("holds nothing of a finished call of execute through the call's %s", async (_, optionsFor) => {
  const { retry } = await boot({}, { policies: { acme: {} } });
  const requests = [await serve(retry, optionsFor), await serve(retry, optionsFor)];
  // What is held weakly is kept until the event loop turns.
  await setImmediate();
  gc();
  expect(requests.map((request) => request.deref())).toEqual([undefined, undefined]);
});
