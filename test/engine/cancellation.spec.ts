import { getEventListeners } from 'node:events';
import { Injectable, Logger } from '@nestjs/common';
import { Retryable, type RetryableOptions } from 'nestjs-retryable';
import OpenAI from 'openai';
import { failureOf } from '../classify/loopback.js';
import { callee } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { broken, failing, type Work } from '../support/entry-points.js';
import { advance, never, settle, useFakeTime, watch } from '../support/fake-time.js';

Logger.overrideLogger(false);

async function start(options: RetryableOptions = {}) {
  @Injectable()
  class Chat {
    @Retryable({ backoff: '3s', fallback: () => 'saved', ...options })
    async ask(work: Work, _options?: unknown) {
      return work();
    }
  }
  const { app, metrics } = await boot({ providers: [Chat] });
  return { chat: app.get(Chat), metrics, counts: () => metrics.get('Chat.ask') };
}

it("ends at once on OpenAI's own abort error, which counts against nobody", async () => {
  const { chat, metrics, counts } = await start({ circuitBreaker: true, idempotent: true });
  let user: AbortController;
  const { url } = await callee(() => user.abort());
  const openai = new OpenAI({ apiKey: 'x', baseURL: url, maxRetries: 0 });
  for (let call = 0; call < 30; call++) {
    user = new AbortController();
    const error = await failureOf(chat.ask(() => openai.models.list({ signal: user.signal })));
    expect(error).toBeInstanceOf(OpenAI.APIUserAbortError);
  }
  expect(counts()).toMatchObject({ attempts: 30, fallbacks: 0, stopped: { cancelled: 30 } });
  expect(metrics.snapshot().dependencies['Chat.ask'].breaker?.state).toBe('closed');
});

describe.each([
  ['an argument', (signal: AbortSignal) => signal],
  ['a field of an argument', (signal: AbortSignal) => ({ signal })],
])('a signal that is %s', (_, pass) => {
  useFakeTime();
  const reason = new Error('The user left');

  it('ends a wait at once, with its reason', async () => {
    const { chat, counts } = await start();
    const user = new AbortController();
    const settled = watch(chat.ask(broken(), pass(user.signal)));
    await advance(200);
    user.abort(reason);
    await advance(0);
    expect(settled).toEqual({ error: reason, at: 200 });
    expect(counts()).toMatchObject({ attempts: 1, stopped: { cancelled: 1 } });
  });

  it('ends a wait in a queue', async () => {
    const { chat } = await start({ bulkhead: { maxConcurrent: 1, maxQueue: 1 } });
    const user = new AbortController();
    watch(chat.ask(never));
    const settled = watch(chat.ask(failing(), pass(user.signal)));
    user.abort(reason);
    await advance(0);
    expect(settled.error).toBe(reason);
  });

  it('makes a cancellation of whatever the attempt throws once it has aborted', async () => {
    const { chat, counts } = await start({ retryOn: () => true, circuitBreaker: true });
    for (let call = 0; call < 30; call++) {
      const settled = await settle(chat.ask(broken(reason), pass(AbortSignal.abort('gone'))));
      expect(settled).toEqual({ error: reason, at: 0 });
    }
    expect(counts()).toMatchObject({ attempts: 30, stopped: { cancelled: 30 } });
  });

  it('is a deadline if it times out, so the fallback answers', async () => {
    const { chat, counts } = await start();
    const limit = new AbortController();
    setTimeout(() => limit.abort(new DOMException('Too slow', 'TimeoutError')), 500);
    const settled = await settle(chat.ask(broken(), pass(limit.signal)));
    expect([settled, counts().stopped.deadline]).toEqual([{ value: 'saved', at: 500 }, 1]);
  });

  it('has one listener for all the calls that wait, and none afterwards', async () => {
    const { chat } = await start();
    const { signal } = new AbortController();
    const calls = Array.from({ length: 20 }, () => chat.ask(failing('down'), pass(signal)));
    await advance(1);
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await settle(Promise.all(calls));
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
  });
});

it("still retries an abort of the method's own that retryOn names", async () => {
  const { chat } = await start({ retryOn: 'AbortError', backoff: 0 });
  expect(await chat.ask(failing(AbortSignal.abort().reason))).toBe('ok');
});

it("takes a closure's signal with a reason of its own for a cancellation, once a retry finds it aborted", async () => {
  const { chat, counts } = await start({ backoff: 0 });
  const user = new AbortController();
  const { url, received } = await callee(() => user.abort('The user left'));
  expect(await failureOf(chat.ask(() => fetch(url, { signal: user.signal })))).toBe(
    'The user left',
  );
  expect([received.length, counts().stopped.cancelled, counts().fallbacks]).toEqual([1, 1, 0]);
});
