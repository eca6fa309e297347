import { storage } from '../context/scope.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call } from '../engine/call.js';
import { accept, NO_VALUE } from '../engine/run-attempt.js';
import { CallCancelledError } from '../errors/errors.js';
import { followPromise } from './promise.js';

type Step = IteratorResult<unknown, unknown>;

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return (
    typeof (value as AsyncIterable<unknown> | undefined)?.[Symbol.asyncIterator] === 'function'
  );
}

/**
 * The call begins at the first `next()` and succeeds with the first value. From then on the method's
 * own iterator answers. This is no generator, whose `return()` would wait for a pending `next()`.
 */
export class RetriedIterator implements AsyncIterableIterator<unknown> {
  /** The iterator of the latest attempt that came to a first step, and that step. */
  private latest: { iterator: AsyncIterator<unknown>; first: Step } | undefined = undefined;
  /** Settles when the call has ended, however it did. */
  private ended: Promise<unknown> | undefined = undefined;
  private cancellation: CallCancelledError | undefined = undefined;

  constructor(
    private readonly call: Call,
    private readonly run: (call: Call) => Promise<unknown>,
  ) {}

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(...args: [] | [unknown]): Promise<Step> {
    if (!this.ended) {
      const first = this.firstStep();
      this.ended = first.catch(() => {});
      return first;
    }
    await this.ended;
    return this.latest?.iterator.next(...args) ?? { done: true, value: undefined };
  }

  async return(value?: unknown): Promise<Step> {
    await this.cancel();
    return this.latest?.iterator.return?.(value) ?? { done: true, value };
  }

  async throw(error: unknown): Promise<Step> {
    await this.cancel();
    if (this.latest?.iterator.throw) return this.latest.iterator.throw(error);
    await this.return();
    throw error;
  }

  private cancel(): Promise<unknown> {
    if (!this.call.finished) {
      this.call.abort({
        cause: 'cancelled',
        reason: (this.cancellation ??= new CallCancelledError()),
      });
    }
    return (this.ended ??= Promise.resolve());
  }

  private async firstStep(): Promise<Step> {
    this.call.abortable = true;
    this.call.follow = (...args) => this.follow(...args);
    try {
      const value = await this.run(this.call);
      return this.latest?.first ?? { done: false, value };
    } catch (error) {
      this.closeLatest();
      if (this.cancellation && error === this.cancellation) return { done: true, value: undefined };
      throw error;
    }
  }

  private follow(
    attempt: Attempt,
    result: unknown,
    resolve: (value: unknown) => void,
    reject: (error: unknown) => void,
  ): () => void {
    this.closeLatest();
    if (!isAsyncIterable(result)) return followPromise(attempt, result, resolve, reject);
    const iterator = storage.run(attempt, () => result[Symbol.asyncIterator]());
    const step = storage.run(attempt, async () => iterator.next());
    const judge = (first: Step): void => {
      if (attempt.aborted) return;
      this.closeLatest();
      // If `retryOnResult` refuses it on the last attempt, it is the call's answer all the same.
      this.latest = { iterator, first };
      const failure = accept(this.call, attempt, first.done ? NO_VALUE : first.value);
      if (failure) reject(failure);
      else resolve(undefined);
    };
    step.then(judge).catch(reject);
    return () => void Promise.allSettled([step, close(iterator)]).then(() => attempt.end());
  }

  private closeLatest(): void {
    if (this.latest) void close(this.latest.iterator);
    this.latest = undefined;
  }
}

/** Nobody is left to hear of an error in the clean-up of a discarded iterator. */
async function close(iterator: AsyncIterator<unknown>): Promise<void> {
  try {
    await iterator.return?.();
  } catch {}
}
