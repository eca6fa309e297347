import http from 'node:http';
import { isTransient, type RetryOptions } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { failureOf, listen } from './loopback.js';

/** Runs work that always fails under the default policy, but for a short backoff. */
export async function outcomeOf(work: () => unknown, options: RetryOptions = {}) {
  const { retry } = await boot();
  let attempts = 0;
  const attempt = async () => {
    attempts++;
    await work();
  };
  const error = await failureOf(retry.execute(attempt, { backoff: 1, ...options }));
  return { attempts, error, transient: isTransient(error) };
}

export const RETRIED = { attempts: 3, transient: true };
export const PERMANENT = { attempts: 1, transient: false };
/** It would pass, but a repeat could apply a write twice. */
export const UNSAFE = { attempts: 1, transient: true };

/** The wait before the first retry, which is cancelled so that the test need not sit through it. */
export async function firstWaitOf(work: () => Promise<unknown>): Promise<number | undefined> {
  const { retry } = await boot();
  const controller = new AbortController();
  let wait: number | undefined;
  const onRetry = ({ waitMs }) => {
    wait = waitMs;
    controller.abort();
  };
  await failureOf(retry.execute(work, { backoff: 1, onRetry, signal: controller.signal }));
  return wait;
}

export async function serve(handler: http.RequestListener): Promise<string> {
  return `http://127.0.0.1:${await listen(http.createServer(handler))}`;
}

/** The URL of a server that gives every request the same answer. */
export function answering(status: number, headers: object = {}, body: object = {}) {
  return serve((_, response) =>
    response
      .writeHead(status, { 'content-type': 'application/json', ...headers })
      .end(JSON.stringify(body)),
  );
}
