import type { Attempt } from './attempt.js';
import { Call } from './call.js';

export class PromiseCall extends Call {
  /** Whether the caller's promise has been chosen. */
  private promised = false;
  /** The outcome, or the chained promise, until it is handed over. */
  private held: unknown = undefined;
  private rejected = false;
  private resolve: ((value: unknown) => void) | undefined = undefined;
  private reject: ((error: unknown) => void) | undefined = undefined;

  execute(): Promise<unknown> {
    this.start();
    if (this.promised) return this.take() as Promise<unknown>;
    this.promised = true;
    return this.promise();
  }

  protected follow(attempt: Attempt, result: unknown): void {
    // If nothing can end the call before its method settles, the caller can have the promise that
    // `then` makes anyway. A promise of our own is then made only when there is a retry to wait for.
    const chained = !this.promised && !this.abortable;
    const settled = Promise.resolve(result).then(
      (value) => {
        this.returned(attempt, value);
        return chained ? this.outcome() : undefined;
      },
      (error: unknown) => {
        this.threw(attempt, error);
        return chained ? this.outcome() : undefined;
      },
    );
    if (!chained) return;
    this.promised = true;
    this.held = settled;
  }

  protected deliver(succeeded: boolean, value: unknown): void {
    const settle = succeeded ? this.resolve : this.reject;
    if (settle) {
      this.resolve = this.reject = undefined;
      settle(value);
    } else {
      this.held = value;
      this.rejected = !succeeded;
    }
  }

  private outcome(): unknown {
    return this.finished && !this.rejected ? this.take() : this.promise();
  }

  private promise(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
      if (this.finished) this.deliver(!this.rejected, this.take());
    });
  }

  private take(): unknown {
    const { held } = this;
    this.held = undefined;
    return held;
  }
}
