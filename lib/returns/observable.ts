import { isObservable, Subscriber, type Observer } from 'rxjs';
import { storage } from '../context/scope.js';
import type { Attempt } from '../engine/attempt.js';
import type { Call, Follow } from '../engine/call.js';
import { decide } from '../engine/decision.js';
import { accept, NO_VALUE } from '../engine/run-attempt.js';
import { cancellation } from '../errors/errors.js';
import { followPromise } from './promise.js';

/** What the call comes to when its subscriber already has the stream. */
const DELIVERED = Symbol('delivered');

/** The call succeeds with the first value. From then on the stream passes through as it is. */
export function deliverTo(
  subscriber: Subscriber<unknown>,
  call: Call,
  run: (call: Call) => Promise<unknown>,
): void {
  const observer = inCurrentScope(subscriber);
  let latest: FirstValue | undefined;
  const follow: Follow = (attempt, result, resolve, reject) => {
    if (!isObservable(result)) return followPromise(attempt, result, resolve, reject);
    const source = (latest = new FirstValue(call, attempt, observer, resolve, reject));
    subscriber.add(source);
    if (!attempt.aborted) storage.run(attempt, () => result.subscribe(source));
    return () => {
      try {
        source.unsubscribe();
      } catch {
        // A teardown that throws must not keep the abort from other work.
      }
      attempt.endUntracked();
    };
  };
  call.abortable = true;
  call.follow = follow;
  subscriber.add(() => {
    if (!call.finished) call.abort(cancellation());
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
    if (failure.returned) failure.decision = decide(this.call, failure);
    if (typeof failure.decision === 'string') this.rest = [];
    else this.unsubscribe();
    return false;
  }

  private pass(notify: () => void): void {
    if (this.rest) this.rest.push(notify);
    else notify();
  }
}

/**
 * A source emits in its attempt's context. A POST that the subscriber pipes after it would then pass
 * for the work of an `idempotent` or `detached` method, and not count against its own call.
 */
function inCurrentScope(observer: Observer<unknown>): Observer<unknown> {
  const scope = storage.getStore();
  return {
    next: (value) => storage.run(scope, () => observer.next(value)),
    error: (error) => storage.run(scope, () => observer.error(error)),
    complete: () => storage.run(scope, () => observer.complete()),
  };
}
