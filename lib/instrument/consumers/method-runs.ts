import { isObservable } from 'rxjs';
import { within } from '../../time/within.js';

/** So that a method which hangs does not keep its message for good. */
const LONGEST_WAIT_MS = 30_000;

/** The runs of a message's methods. An interceptor's timeout fails the message, but does not stop them. */
export class MethodRuns {
  private readonly running = new Set<Promise<boolean>>();

  get areOver(): boolean {
    return this.running.size === 0;
  }

  add(run: Promise<unknown>): void {
    // An Observable's work is yet to begin, and nobody may be left to subscribe.
    const succeeded = run.then(
      (value) => !isObservable(value),
      () => false,
    );
    this.running.add(succeeded);
    void succeeded.then(() => this.running.delete(succeeded));
  }

  /** Waits for those under way, and tells whether one has succeeded. */
  async succeedLate(): Promise<boolean> {
    const outcomes = await within(LONGEST_WAIT_MS, Promise.all(this.running), () => [false]);
    return outcomes.includes(true);
  }
}
