import { AsyncSubject, isObservable, lastValueFrom, Observable } from 'rxjs';
import { asPromise } from './as-promise.js';
import type { Attempt } from './attempt.js';
import type { Method } from './call.js';
import { observe, ObservableCall } from './observable-call.js';

export type ResultKind = 'promise' | 'observable';

/**
 * A call to a method that is not yet known to return a Promise or an Observable. Only running it
 * tells, and running it an extra time could repeat a write. So it runs at once as the first attempt,
 * and if it gives an Observable, that attempt is put aside for the first subscription.
 */
export class UndeclaredCall extends ObservableCall {
  kind: ResultKind | undefined = undefined;
  /** Keeps the outcome if the call ends before anyone subscribes. */
  private readonly outcome = new AsyncSubject<unknown>();
  private subscribed = false;
  private putAside: { attempt: Attempt; source: Observable<unknown> } | undefined = undefined;

  execute(): unknown {
    const { plan, self, method, args } = this;
    this.observer = this.outcome;
    this.begin();
    if (this.kind === 'promise') return lastValueFrom(this.outcome);

    const stream = new Observable((subscriber) => {
      if (this.subscribed) return observe(plan, self, method, args).subscribe(subscriber);
      this.subscribed = true;
      if (this.finished) return this.outcome.subscribe(subscriber);
      this.serve(subscriber);
      return this.putAside && this.begin();
    });
    return this.kind === 'observable' ? stream : alsoPromise(stream);
  }

  protected override follow(attempt: Attempt, result: unknown): void {
    const isStream = isObservable(result);
    if (!attempt.isFallback) this.kind = isStream ? 'observable' : 'promise';
    if (!isStream || this.subscribed) return super.follow(attempt, result);
    if (attempt.isFallback) return super.follow(attempt, asPromise(attempt, result));
    this.putAside = { attempt, source: result };
    this.withdraw(attempt);
  }

  protected override newAttempt(number: number): Attempt {
    if (!this.putAside) return super.newAttempt(number);
    this.putAside.attempt.moveUnder(this.parent);
    return this.putAside.attempt;
  }

  protected override finish(): void {
    this.putAside?.attempt.end();
    super.finish();
  }

  protected override methodFor(attempt: Attempt): Method {
    const { putAside } = this;
    if (putAside?.attempt !== attempt) return super.methodFor(attempt);
    this.putAside = undefined;
    return () => putAside.source;
  }
}

/** For a method that was refused or threw at once, and so has still not shown what it returns. */
function alsoPromise(stream: Observable<unknown>): unknown {
  let promise: Promise<unknown> | undefined;
  const forward =
    (name: 'then' | 'catch' | 'finally') =>
    (...handlers: unknown[]): unknown => {
      promise ??= lastValueFrom(stream, { defaultValue: undefined });
      return Reflect.apply(Reflect.get(promise, name), promise, handlers);
    };
  return Object.assign(stream, {
    // oxlint-disable-next-line unicorn/no-thenable
    then: forward('then'),
    catch: forward('catch'),
    finally: forward('finally'),
  });
}
