import { asPromise } from './as-promise.js';
import type { Attempt } from './attempt.js';
import { Call, type Method } from './call.js';
import type { Plan } from './plan.js';

type Settle = (outcome: unknown) => void;

export class PromiseCall extends Call {
  /** Whether the caller's promise has been chosen. */
  private promised = false;
  /** The outcome, or the chained promise, until it is handed over. */
  private held: unknown = undefined;
  private rejected = false;
  private resolve: Settle | undefined = undefined;
  private reject: Settle | undefined = undefined;

  // Spelt out, since the constructor that TypeScript would write spreads `arguments`, which is slow.
  constructor(plan: Plan, self: unknown, method: Method, args: unknown[], abortable: boolean) {
    super(plan, self, method, args, abortable);
  }

  execute(): Promise<unknown> {
    this.run(this.start());
    if (this.promised) return this.take() as Promise<unknown>;
    this.promised = true;
    return new Promise(this.answer.bind(this));
  }

  protected follow(attempt: Attempt, result: unknown): void {
    // If nothing can end the call before its method settles, the caller can have the promise that
    // `then` makes anyway, which spares a promise of our own.
    const chained = !this.promised && !this.abortable;
    const settled = asPromise(attempt, result).then(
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
    if (settle !== undefined) {
      this.resolve = this.reject = undefined;
      settle(value);
    } else {
      this.held = value;
      this.rejected = !succeeded;
    }
  }

  /** The value, or else a thenable through which the chained promise hands us its own resolvers. */
  private outcome(): unknown {
    if (this.finished && !this.rejected) return this.take();
    // oxlint-disable-next-line unicorn/no-thenable
    return { then: this.answer.bind(this) };
  }

  private answer(resolve: Settle, reject: Settle): void {
    this.resolve = resolve;
    this.reject = reject;
    if (this.finished) this.deliver(!this.rejected, this.take());
  }

  private take(): unknown {
    const { held } = this;
    this.held = undefined;
    return held;
  }
}
