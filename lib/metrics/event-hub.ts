import { channel } from 'node:diagnostics_channel';
import type { RetryEvent } from './events.js';
import { publicName } from './public-name.js';

/** The `node:diagnostics_channel` that carries the events of every app in the process. */
export const RETRY_CHANNEL = 'nestjs-retryable';

const diagnostics = channel(RETRY_CHANNEL);

/** Hands an app's events to its listeners, in the async context of the call that they concern. */
export class EventHub {
  private readonly listeners = new Set<(event: RetryEvent) => void>();

  /** Returns the function that stops listening. */
  listen(listener: (event: RetryEvent) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Takes the event over: the name in it is changed to its public form. */
  emit(event: RetryEvent): void {
    if ('method' in event) event.method = publicName(event.method);
    else event.dependency = publicName(event.dependency);
    for (const listener of this.listeners) {
      try {
        listener(event);
      } catch {
        // A broken logger or exporter must not change how a call ends.
      }
    }
    if (diagnostics.hasSubscribers) diagnostics.publish(event);
  }
}
