import { AsyncResource } from 'node:async_hooks';
import { isObservable, Observable, type Observer, type Subscriber } from 'rxjs';
import { CallCancelledError } from '../errors/errors.js';
import { asPromise } from './as-promise.js';
import type { Attempt } from './attempt.js';
import { Call, type Method } from './call.js';
import type { Failure } from './failure.js';
import type { Plan } from './plan.js';
import { Relay, type RelayTarget } from './relay.js';
import { storage } from '../context/scope.js';

const NO_VALUE = Symbol('completed without a value');

const subscribeTo = (source: Observable<unknown>, relay: Relay): unknown => source.subscribe(relay);

/** Each subscription is a call of its own. */
export function observe(
  plan: Plan,
  self: unknown,
  method: Method,
  args: unknown[],
): Observable<unknown> {
  return new Observable((subscriber) => {
    const call = new ObservableCall(plan, self, method, args);
    call.serve(subscriber);
    call.begin();
  });
}

/** The call succeeds with the first value. From then on the stream passes through as it is. */
export class ObservableCall extends Call implements RelayTarget {
  protected observer!: Observer<unknown>;
  private subscriber: Subscriber<unknown> | undefined = undefined;
  /** The source whose first value is being judged. */
  private candidate: Relay | undefined = undefined;
  private winner: Relay | undefined = undefined;

  constructor(plan: Plan, self: unknown, method: Method, args: unknown[]) {
    super(plan, self, method, args, true);
  }

  serve(subscriber: Subscriber<unknown>): void {
    this.subscriber = subscriber;
    this.observer = this.plan.policy.detached ? inCurrentContext(subscriber) : subscriber;
    subscriber.add(this);
  }

  begin(): void {
    if (!this.subscriber?.closed) this.run(this.start());
  }

  /** The subscriber has gone. */
  unsubscribe(): void {
    if (this.finished) this.winner?.unsubscribe();
    else if (this.context) this.abort({ cause: 'cancelled', reason: new CallCancelledError() });
  }

  protected follow(attempt: Attempt, result: unknown): void {
    if (!isObservable(result)) {
      asPromise(attempt, result).then(
        (value) => this.returned(attempt, value),
        (error: unknown) => this.threw(attempt, error),
      );
    } else if (attempt.aborted) attempt.endUnobserved();
    else this.subscribe(attempt, result);
  }

  private subscribe(attempt: Attempt, source: Observable<unknown>): void {
    const relay = new Relay(this, attempt);
    attempt.work = relay;
    storage.run(attempt, subscribeTo, source, relay);
  }

  relayValue(relay: Relay, value: unknown): void {
    if (relay === this.winner) return this.observer.next(value);
    this.candidate = relay;
    this.returned(relay.attempt, value);
    this.candidate = undefined;
    if (relay !== this.winner) relay.unsubscribe();
  }

  relayError(relay: Relay, error: unknown): void {
    if (relay === this.winner) this.observer.error(error);
    else this.threw(relay.attempt, error);
  }

  relayCompletion(relay: Relay): void {
    if (relay === this.winner) this.observer.complete();
    else this.returned(relay.attempt, NO_VALUE, false);
  }

  /** A source may emit in any async context, and the retry must run in the subscriber's. */
  protected override failed(attempt: Attempt, failure: Failure): void {
    if (this.finished) super.failed(attempt, failure);
    else this.inContext(() => super.failed(attempt, failure));
  }

  protected deliver(succeeded: boolean, value: unknown): void {
    const { observer } = this;
    if (!succeeded) return observer.error(value);
    this.winner = this.candidate;
    if (this.subscriber?.closed) return this.winner?.unsubscribe();
    if (value !== NO_VALUE) observer.next(value);
    if (!this.winner) observer.complete();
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
