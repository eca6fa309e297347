import type { AsyncResource } from 'node:async_hooks';
import { Subscriber } from 'rxjs';
import type { Attempt } from './attempt.js';

export interface RelayTarget {
  relayValue(relay: Relay, value: unknown): void;
  relayError(relay: Relay, error: unknown): void;
  relayCompletion(relay: Relay): void;
}

/**
 * Takes what an attempt's Observable emits back into the subscriber's async context. It is a
 * `Subscriber` rather than an observer, so that a synchronous source can be stopped while it emits.
 */
export class Relay extends Subscriber<unknown> {
  constructor(
    private readonly target: RelayTarget,
    readonly attempt: Attempt,
    private readonly context: AsyncResource,
  ) {
    super();
  }

  protected override _next(value: unknown): void {
    this.context.runInAsyncScope(() => this.target.relayValue(this, value));
  }

  protected override _error(error: unknown): void {
    this.context.runInAsyncScope(() => this.target.relayError(this, error));
    this.unsubscribe();
  }

  protected override _complete(): void {
    this.context.runInAsyncScope(() => this.target.relayCompletion(this));
    this.unsubscribe();
  }
}
