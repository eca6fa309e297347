import type { AsyncResource } from 'node:async_hooks';
import { isObservable, Observable, type Observer, type Subscriber } from 'rxjs';
import { CallCancelledError } from '../errors/errors.js';
import type { Attempt } from './attempt.js';
import { Call, type Method } from './call.js';
import type { Plan } from './plan.js';
import { storage } from './scope.js';

const NO_VALUE = Symbol('completed without a value');
const MOST_LINGERING_ATTEMPTS = 16;

/** Each subscription is a call of its own. */
export function observe(
  plan: Plan,
  self: unknown,
  method: Method,
  args: unknown[],
): Observable<unknown> {
  return new Observable((subscriber) => {
    const call = new ObservableCall(plan, self, method, args, true);
    call.serve(subscriber);
    call.begin();
  });
}

/** The call succeeds with the first value. From then on the stream passes through as it is. */
export class ObservableCall extends Call {
  protected observer!: Observer<unknown>;
  private subscriber: Subscriber<unknown> | undefined = undefined;
  /** The source whose first value is being judged. */
  private candidate: Subscriber<unknown> | undefined = undefined;
  private winner: Subscriber<unknown> | undefined = undefined;
  /**
   * Unsubscribing does not stop an async function inside the source, and nothing tells when that has
   * settled. So abandoned attempts stay aborted until the call ends, lest they write beside a retry.
   */
  private lingering: Attempt[] | undefined = undefined;

  serve(subscriber: Subscriber<unknown>): void {
    this.observer = this.subscriber = subscriber;
    subscriber.add(() => {
      if (!this.finished) this.cancelBySubscriber();
    });
  }

  begin(): void {
    if (!this.subscriber?.closed) this.start();
  }

  private cancelBySubscriber(): void {
    if (this.context) this.abort({ cause: 'cancelled', reason: new CallCancelledError() });
  }

  protected follow(attempt: Attempt, result: unknown): void {
    if (!isObservable(result)) {
      Promise.resolve(result).then(
        (value) => this.returned(attempt, value),
        (error: unknown) => this.threw(attempt, error),
      );
    } else if (attempt.abortion) this.linger(attempt);
    else this.subscribe(attempt, result, this.context!);
  }

  private subscribe(attempt: Attempt, source: Observable<unknown>, context: AsyncResource): void {
    let inner: Subscriber<unknown>;
    const first = (value: unknown): void => {
      this.candidate = inner;
      this.returned(attempt, value);
      this.candidate = undefined;
      if (this.winner !== inner) inner.unsubscribe();
    };
    const next = (value: unknown): void =>
      this.winner === inner ? this.observer.next(value) : first(value);
    const error = (thrown: unknown): void =>
      this.winner === inner ? this.observer.error(thrown) : this.threw(attempt, thrown);
    const complete = (): void =>
      this.winner === inner ? this.observer.complete() : this.returned(attempt, NO_VALUE, false);

    // The outer Observable gives us the subscriber before a synchronous source starts to emit.
    new Observable((subscriber) => {
      inner = subscriber;
      attempt.onAbandon = () => {
        subscriber.unsubscribe();
        this.linger(attempt);
      };
      storage.run(attempt, () => source.subscribe(subscriber));
    }).subscribe({
      next: (value) => context.runInAsyncScope(next, undefined, value),
      error: (thrown) => context.runInAsyncScope(error, undefined, thrown),
      complete: () => context.runInAsyncScope(complete),
    });
  }

  private linger(attempt: Attempt): void {
    attempt.release();
    if (this.finished) return attempt.end();
    this.lingering ??= [];
    if (this.lingering.push(attempt) > MOST_LINGERING_ATTEMPTS) this.lingering.shift()!.end();
  }

  protected deliver(succeeded: boolean, value: unknown): void {
    const { observer } = this;
    if (this.lingering) for (const attempt of this.lingering.splice(0)) attempt.end();
    if (!succeeded) return observer.error(value);
    this.winner = this.candidate;
    if (this.winner) this.subscriber!.add(this.winner);
    if (value !== NO_VALUE) observer.next(value);
    if (!this.winner) observer.complete();
  }
}
