import { Readable } from 'node:stream';
import { storage } from '../context/scope.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call, Follow } from '../engine/call.js';
import { accept, NO_VALUE } from '../engine/run-attempt.js';
import { CallCancelledError } from '../errors/errors.js';
import { followPromise, type Start } from './promise.js';

type Step = IteratorResult<unknown, unknown>;

const DONE: Step = Object.freeze({ done: true, value: undefined });

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof (value as AsyncIterable<unknown> | null)?.[Symbol.asyncIterator] === 'function';
}

/** What one attempt's method returned. All its steps are that attempt's work, whoever asks for them. */
class Source {
  private readonly iterator: AsyncIterator<unknown>;
  first: Step | undefined = undefined;

  constructor(
    readonly attempt: Attempt,
    private readonly iterable: AsyncIterable<unknown>,
  ) {
    this.iterator = storage.run(attempt, () => iterable[Symbol.asyncIterator]());
  }

  /** Undefined if the iterator lacks the method. */
  step(method: 'next' | 'return' | 'throw', value?: unknown): Promise<Step | undefined> {
    try {
      return Promise.resolve(storage.run(this.attempt, () => this.iterator[method]?.(value)));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Nobody is left to hear of an error in the clean-up. */
  async discard(): Promise<void> {
    // Its iterator would wait for data first.
    if (this.iterable instanceof Readable) this.iterable.destroy();
    await this.step('return').catch(() => {});
  }
}

/**
 * The call begins at the first `next()` and succeeds with the first value. From then on the method's
 * own iterator answers. This is no generator, whose `return()` would wait for a pending `next()`.
 */
export class RetriedIterator implements AsyncIterableIterator<unknown> {
  /** That of the latest attempt which came to a first step. */
  private source: Source | undefined = undefined;
  /** Settles when the call has ended, however it did. */
  private ended: Promise<unknown> | undefined = undefined;
  private cancellation: CallCancelledError | undefined = undefined;
  private pending = 0;
  private closing = false;
  private call!: Call;

  constructor(private readonly start: Start) {}

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(value?: unknown): Promise<Step> {
    this.pending++;
    try {
      return (await (this.ended ? this.laterStep(value) : this.firstStep())) ?? DONE;
    } catch (error) {
      if (this.cancellation && error === this.cancellation) return DONE;
      throw error;
    } finally {
      this.pending--;
    }
  }

  async return(value?: unknown): Promise<Step> {
    await this.cancel();
    return (await this.source?.step('return', value)) ?? { done: true, value };
  }

  async throw(error: unknown): Promise<Step> {
    await this.cancel();
    const step = await this.source?.step('throw', error);
    return step ?? this.return().then(() => Promise.reject(error));
  }

  /** Ends a `next()` that is pending, which the method's own `return()` would wait for. */
  private cancel(): Promise<unknown> {
    this.closing = true;
    if (this.pending > 0 && this.call) {
      const reason = (this.cancellation ??= new CallCancelledError());
      this.call.abort({ cause: 'cancelled', reason });
      this.source?.attempt.abortSignal(reason);
    }
    return (this.ended ??= Promise.resolve());
  }

  private async firstStep(): Promise<Step> {
    const [call, run] = this.start();
    this.call = call;
    call.abortable = true;
    call.follow = this.follow;
    const outcome = run(call);
    this.ended = outcome.catch(() => this.replaceSource(undefined));
    const value = await outcome;
    return this.source?.first ?? { done: false, value };
  }

  private laterStep(value: unknown): Promise<Step | undefined> | undefined {
    const step = (): Promise<Step | undefined> | undefined => this.source?.step('next', value);
    // It must not overtake an earlier `next()` or `return()`.
    return this.pending > 1 || this.closing ? this.ended!.then(step) : step();
  }

  private readonly follow: Follow = (attempt, result, resolve, reject) => {
    this.replaceSource(undefined);
    if (!isAsyncIterable(result)) return followPromise(attempt, result, resolve, reject);
    const source = new Source(attempt, result);
    const judged = source.step('next').then((first) => {
      if (attempt.aborted) return;
      // If `retryOnResult` refuses it on the last attempt, it is the call's answer all the same.
      source.first = first;
      this.replaceSource(source);
      const failure = accept(this.call, attempt, first!.done ? NO_VALUE : first!.value);
      if (failure) reject(failure);
      else resolve(undefined);
    });
    judged.catch(reject);
    return () => void Promise.allSettled([judged, source.discard()]).then(() => attempt.end());
  };

  private replaceSource(source: Source | undefined): void {
    void this.source?.discard();
    this.source = source;
  }
}
