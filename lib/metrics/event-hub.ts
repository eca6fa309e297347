import { channel } from 'node:diagnostics_channel';
import type { RetryEvent } from './events.js';
import { publicName } from './public-name.js';

/** The `node:diagnostics_channel` that carries the events of every app in the process. */
export const RETRY_CHANNEL = 'nestjs-retryable';

const diagnostics = channel(RETRY_CHANNEL);

/** Hands an app's events to its listeners, in the async context of the call that they concern. */
export class EventHub {
  /** Replaced rather than changed, so a listener that subscribes anew does not get the same event again. */
  private listeners: readonly ((event: RetryEvent) => void)[] = [];

  /** Returns the function that stops listening. */
  listen(listener: (event: RetryEvent) => void): () => void {
    this.listeners = [...this.listeners, listener];
    return () => {
      this.listeners = this.listeners.filter((each) => each !== listener);
    };
  }

  /** Takes the event over: the name in it is changed to its public form. */
  emit(event: RetryEvent): void {
    if ('method' in event) event.method = publicName(event.method);
    else if ('dependency' in event) event.dependency = publicName(event.dependency);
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
