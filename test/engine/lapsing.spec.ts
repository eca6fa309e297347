import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { AsyncResource } from 'node:async_hooks';
import { AttemptTimeoutError, RetryContext } from 'nestjs-retryable';
import { failureOf } from '../classify/loopback.js';
import { callee } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { never } from '../support/fake-time.js';

Logger.overrideLogger(false);
afterEach(() => jest.restoreAllMocks());

/** Only the clock, since the requests need real timers. */
function skipAMinute() {
  const now = performance.now.bind(performance);
  jest.spyOn(performance, 'now').mockImplementation(() => now() + 60_000);
}

/** Runs work in the current async context, as a timer that was started here would. */
const timerContext = () => AsyncResource.bind(<T>(work: () => T) => work());

it('a timer of an attempt that hangs may read again after a minute, but never write', async () => {
  const { retry } = await boot();
  const { url, received } = await callee();
  let inTimer!: ReturnType<typeof timerContext>;
  const hang = () => ((inTimer = timerContext()), never());
  await failureOf(retry.execute(hang, { attemptTimeout: 5, maxAttempts: 1 }));
  const post = () => fetch(url, { method: 'POST' });
  await expect(inTimer(() => fetch(url))).rejects.toThrow(AttemptTimeoutError);

  skipAMinute();
  expect((await inTimer(() => fetch(url))).status).toBe(200);
  expect((await inTimer(() => retry.execute(() => fetch(url)))).status).toBe(200);
  await expect(inTimer(post)).rejects.toThrow(AttemptTimeoutError);
  await expect(inTimer(() => retry.execute(post, { maxAttempts: 1 }))).rejects.toThrow();
  expect(received.map(({ method }) => method)).toEqual(['GET', 'GET']);
});

it("an endless consumer's requests carry the flag for the first minute of its retry", async () => {
  const { retry } = await boot();
  const { url, flags } = await callee();
  const consume = async () => {
    if (RetryContext.current()!.attempt === 1) throw new Error('Disconnected');
    await fetch(url);
    skipAMinute();
    await fetch(url);
    await retry.execute(() => fetch(url));
  };
  await retry.execute(consume, { maxAttempts: Infinity, backoff: 0 });
  expect(flags()).toEqual(['true', undefined, undefined]);
});
