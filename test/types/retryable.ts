// Compiled by the type check, never run.
import { applyDecorators, Get } from '@nestjs/common';
import { Backoff, Retryable, type RetryService } from 'nestjs-retryable';
import type OpenAI from 'openai';
import { of, Subject, type Observable } from 'rxjs';

class Busy extends Error {
  retryInMs = 0;
}

declare const openai: OpenAI;

export const RetriedGet = () => applyDecorators(Get(), Retryable());

export class Accepted {
  @Retryable({ backoff: (_, error: Busy) => error.retryInMs, retryOn: [Busy, 503, 'EBUSY'] })
  async promise(_sku: string): Promise<number> {
    return 1;
  }

  @Retryable({ retryOn: { when: (error) => error.code === 'X', backoff: Backoff.immediate() } })
  observable() {
    return of(1);
  }

  @Retryable('orders')
  async generic<T>(value: T): Promise<T> {
    return value;
  }

  @Retryable({ fallback: (_error: Busy, sku: string) => sku })
  async untyped(_sku: string): Promise<any> {}

  @Retryable()
  async throws(): Promise<never> {
    throw new Error();
  }

  @Retryable()
  async *generator() {
    yield 1;
    return 'done';
  }

  @Retryable()
  listing(): AsyncIterable<OpenAI.Model> {
    return openai.models.list();
  }

  @Retryable()
  sdkPromise(): Promise<OpenAI.Model> {
    return openai.models.retrieve('m');
  }

  @Retryable()
  thenable(): PromiseLike<number> {
    return Promise.resolve(1);
  }

  @Retryable()
  anything(): any {}

  @Retryable()
  genericStream<T>(value: T): Observable<T> {
    return of(value);
  }

  typed(retry: RetryService): Promise<number> {
    return retry.execute(async ({ attempt }) => attempt, { name: 'count' });
  }
}

export class Refused {
  // @ts-expect-error A synchronous method cannot wait.
  @Retryable()
  synchronous(): number {
    return 1;
  }

  // @ts-expect-error
  @Retryable()
  async promiseOfObservable(): Promise<Observable<number>> {
    return of(1);
  }

  // @ts-expect-error The caller would not get `withResponse`.
  @Retryable()
  sdkPromise() {
    return openai.models.retrieve('m');
  }

  // @ts-expect-error The caller would not get `next`.
  @Retryable()
  subject() {
    return new Subject<number>();
  }

  // @ts-expect-error
  @Retryable()
  property = async () => 1;

  // @ts-expect-error
  @Retryable({ maxAtempts: 2 })
  async misspelt(): Promise<void> {}
}
