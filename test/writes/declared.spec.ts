import { Logger } from '@nestjs/common';
import { RetryConfigError, RetryContext, type RetryModuleOptions } from 'nestjs-retryable';
import { callee, redirect, reset, status } from '../instrument/http-client/callee.js';
import { clients } from '../instrument/http-client/clients.js';
import { boot } from '../support/apps.js';
import { httpError } from '../support/entry-points.js';

async function attemptsOf(work: () => unknown, options?: RetryModuleOptions) {
  const { retry } = await boot({}, options);
  let attempts = 0;
  await retry.execute(async () => (attempts++, work()), { backoff: 0 }).catch(() => {});
  return attempts;
}

describe('safeToRepeat', () => {
  describe.each(Object.keys(clients))('with %s', (name) => {
    it.each([status(500), reset])(
      'has a POST to a listed URL retried, and no other',
      async (answer) => {
        const { url } = await callee(answer);
        const post = (path) => () => clients[name](url + path, { method: 'POST' });
        const options = { safeToRepeat: [`${url}search`] };
        expect(await attemptsOf(post('search?q=1'), options)).toBe(3);
        expect(await attemptsOf(post('charge'), options)).toBe(1);
      },
    );
  });

  it.each([
    ['URLv1/search', 'v1/search/7', 3],
    ['URLv1/search', 'v1/search:delete', 1],
    ['URLv1/', 'v1/search', 3],
    ['URL', 'anything', 3],
    ['  URLsearch\r\n', 'search', 3],
    ['URLa, URLsearch,', 'search', 3],
    ['URLv1/search', 'v1/search-and-delete', 1],
    ['URLsearch', 'search/../charge', 1],
    ['URLsearch', 'charge?next=URLsearch', 1],
    [/\/search$/g, 'v1/search', 3],
    [/\/search$/, 'v1/search/save', 1],
  ])('%p and a POST to %p: %d attempts', async (entry, path, attempts) => {
    const { url } = await callee(status(500));
    const safeToRepeat = typeof entry === 'string' ? entry.replaceAll('URL', url) : entry;
    const post = () => fetch(url + path.replace('URL', url), { method: 'POST' });
    expect(await attemptsOf(post, { safeToRepeat })).toBe(attempts);
  });

  it('does not take a port for the start of another', async () => {
    const { url } = await callee(status(500));
    const post = () => fetch(url, { method: 'POST' });
    expect(await attemptsOf(post, { safeToRepeat: url.slice(0, -2) })).toBe(1);
  });

  it('does not cover where a listed URL redirects to', async () => {
    const charge = await callee(status(500));
    const { url } = await callee(redirect(307, charge.url));
    expect(await attemptsOf(() => fetch(url, { method: 'POST' }), { safeToRepeat: url })).toBe(1);
  });

  it.each([
    ['audit_log', "{ table: 'audit_log' }"],
    ['/search', "'https://search.internal/query'"],
    ['https://*.example.com', 'no wildcard'],
    ['https://a.test/#/search', 'parameter or #'],
    ['https://a.test/index/:name/_search', 'parameter or #'],
    ['https://a.test/{index}/_search', 'parameter or #'],
    ['https://a.test/s,b.test/q', 'parameter or #'],
    [{ table: "'audit_log'" }, 'or quotes'],
    [true, 'a RegExp'],
    [{ tabel: 'a' }, "Did you mean 'table'?"],
    [{}, 'non-empty string'],
    [{ table: 'a, b' }, 'one table in each entry'],
  ])('refuses %j at start-up', async (entry: any, fix) => {
    const booting = boot({}, { safeToRepeat: [entry] });
    await expect(booting).rejects.toThrow(RetryConfigError);
    await expect(booting).rejects.toThrow(fix);
  });
});

describe('RetryContext.markWrite()', () => {
  const failAfter = (step: () => unknown) => async () => {
    await step();
    throw httpError(503);
  };

  it('stops its call and those around it, and the log says so once', async () => {
    const { retry, metrics } = await boot();
    const [warnings, events]: [string[], any[]] = [[], []];
    Logger.overrideLogger({ log() {}, error() {}, warn: (line) => warnings.push(line) });
    metrics.events$.subscribe((event) => events.push(event));
    const inner = () => retry.execute(() => RetryContext.markWrite(), { name: 'inner' });
    for (let round = 0; round < 2; round++) await retry.execute(failAfter(inner)).catch(() => {});
    const stop = { type: 'stopped', attempts: 1, withheldBy: 'unsafeWrite', write: 'marked' };
    expect(events).toMatchObject([stop, stop]);
    expect(warnings.filter((line) => line.includes('markWrite()'))).toHaveLength(1);
  });

  it('leaves a failure before it to be retried, and does nothing outside a call', async () => {
    RetryContext.markWrite();
    let runs = 0;
    const step = () => ++runs === 2 && RetryContext.markWrite();
    expect(await attemptsOf(failAfter(step))).toBe(2);
    const detached = () => RetryContext.detached(() => RetryContext.markWrite());
    expect(await attemptsOf(failAfter(detached))).toBe(3);
  });
});
