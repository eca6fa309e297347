import { Subscriber } from 'rxjs';
import type { Attempt, Stoppable } from './attempt.js';

export interface RelayTarget {
  relayValue(relay: Relay, value: unknown): void;
  relayError(relay: Relay, error: unknown): void;
  relayCompletion(relay: Relay): void;
}

/** A `Subscriber` rather than an observer, so that a synchronous source can be stopped while it emits. */
export class Relay extends Subscriber<unknown> implements Stoppable {
  constructor(
    private readonly target: RelayTarget,
    readonly attempt: Attempt,
  ) {
    super();
  }

  stop(): void {
    this.unsubscribe();
    this.attempt.endUnobserved();
  }

  protected override _next(value: unknown): void {
    this.target.relayValue(this, value);
  }

  protected override _error(error: unknown): void {
    this.target.relayError(this, error);
    this.unsubscribe();
  }

  protected override _complete(): void {
    this.target.relayCompletion(this);
    this.unsubscribe();
  }
}
