import { HttpService } from '@nestjs/axios';
import { HttpException, Inject } from '@nestjs/common';
import { defer, isObservable, lastValueFrom, map } from 'rxjs';
import { decorated, library } from '../calls/app.js';

const { Retryable, RetryContext } = library;

function requestFor(kind) {
  const headers =
    kind === 'keyed' ? { 'idempotency-key': RetryContext.current().idempotencyKey } : {};
  return { method: kind === 'read' ? 'GET' : 'POST', headers };
}

async function viaFetch(url, kind) {
  const response = await fetch(url, requestFor(kind));
  const body = await response.json();
  if (!response.ok) throw new HttpException(body, response.status);
  return body;
}

const viaHttpService = (http, url, kind) =>
  http.request({ url, proxy: false, ...requestFor(kind) }).pipe(map(({ data }) => data));

export const STYLES = {
  'fetch, Promise': (_, url, kind) => viaFetch(url, kind),
  'fetch, Observable': (_, url, kind) => defer(() => viaFetch(url, kind)),
  'HttpService, Promise': (...args) => lastValueFrom(viaHttpService(...args)),
  'HttpService, Observable': viaHttpService,
};

/** A provider whose `call` runs `work(http, ...args)` under a policy, and keeps counts of its own. */
export function countingProvider(name, policy, work) {
  const Subject = decorated(Retryable(policy), function (...args) {
    this.counts.attempts++;
    return work(this.http, ...args);
  });

  class Counting extends Subject {
    counts = { calls: 0, attempts: 0, successes: 0, failures: 0, fallbacks: 0 };

    async call(...args) {
      const { counts } = this;
      counts.calls++;
      try {
        const result = this.run(...args);
        const answer = await (isObservable(result) ? lastValueFrom(result) : result);
        counts[answer.fallbackOf === name ? 'fallbacks' : 'successes']++;
        return answer;
      } catch (error) {
        counts.failures++;
        throw error;
      }
    }
  }
  Inject(HttpService)(Counting.prototype, 'http');
  return Object.defineProperty(Counting, 'name', { value: name });
}
