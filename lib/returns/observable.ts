import { AsyncResource } from 'node:async_hooks';
import { isObservable, Subscriber, type Observer } from 'rxjs';
import { storage } from '../context/scope.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call } from '../engine/call.js';
import { reasonToStop } from '../engine/decision.js';
import { accept, NO_VALUE } from '../engine/run-attempt.js';
import { CallCancelledError } from '../errors/errors.js';
import { followPromise } from './promise.js';

/** What the call comes to when its subscriber already has the stream. */
const DELIVERED = Symbol('delivered');

/** The call succeeds with the first value. From then on the stream passes through as it is. */
export function deliverTo(
  subscriber: Subscriber<unknown>,
  call: Call,
  run: (call: Call) => Promise<unknown>,
): void {
  const observer = call.plan.policy.detached ? inCurrentContext(subscriber) : subscriber;
  let latest: FirstValue | undefined;
  call.abortable = true;
  call.follow = (attempt, result, resolve, reject) => {
    if (!isObservable(result)) return followPromise(attempt, result, resolve, reject);
    const source = (latest = new FirstValue(call, attempt, observer, resolve, reject));
    subscriber.add(source);
    if (!attempt.aborted) storage.run(attempt, () => result.subscribe(source));
    return () => {
      source.unsubscribe();
      attempt.endUntracked();
    };
  };
  subscriber.add(() => {
    if (!call.finished) call.abort({ cause: 'cancelled', reason: new CallCancelledError() });
  });
  if (subscriber.closed) return;
  run(call).then(
    (value) => {
      if (value === DELIVERED) return;
      observer.next(value);
      if (!latest?.deliverRest()) observer.complete();
    },
    (error: unknown) => observer.error(error),
  );
}

/** A `Subscriber` rather than an observer, so that a synchronous source can be stopped while it emits. */
class FirstValue extends Subscriber<unknown> {
  private judged = false;
  /** What has come after a first value that `retryOnResult` refused, on the call's last attempt. */
  private rest: (() => void)[] | undefined = undefined;

  constructor(
    private readonly call: Call,
    private readonly attempt: Attempt,
    private readonly observer: Observer<unknown>,
    private readonly resolve: (value: unknown) => void,
    private readonly reject: (error: unknown) => void,
  ) {
    super();
  }

  /** The last result is returned as it is, with the stream that it began. False if there is none. */
  deliverRest(): boolean {
    const { rest } = this;
    this.rest = undefined;
    for (const notify of rest ?? []) notify();
    return rest !== undefined;
  }

  protected override _next(value: unknown): void {
    if (this.judged || this.judge(value)) this.pass(() => this.observer.next(value));
  }

  protected override _error(error: unknown): void {
    if (this.judged) this.pass(() => this.observer.error(error));
    else this.reject(error);
    this.unsubscribe();
  }

  protected override _complete(): void {
    if (this.judged || this.judge(NO_VALUE)) this.pass(() => this.observer.complete());
    this.unsubscribe();
  }

  private judge(first: unknown): boolean {
    this.judged = true;
    const failure = accept(this.call, this.attempt, first);
    if (!failure) {
      this.resolve(DELIVERED);
      return true;
    }
    this.reject(failure);
    if (failure.returned && reasonToStop(this.call, failure)) this.rest = [];
    else this.unsubscribe();
    return false;
  }

  private pass(notify: () => void): void {
    if (this.rest) this.rest.push(notify);
    else notify();
  }
}

/** What a detached source emits would otherwise detach the subscriber's own work too. */
function inCurrentContext(observer: Observer<unknown>): Observer<unknown> {
  const context = new AsyncResource('RetryableSubscriber');
  return {
    next: (value) => context.runInAsyncScope(() => observer.next(value)),
    error: (error) => context.runInAsyncScope(() => observer.error(error)),
    complete: () => context.runInAsyncScope(() => observer.complete()),
  };
}
