import { LRUCache } from 'lru-cache';
import { now } from '../time/clock.js';

const QUIET_MS = 60_000;

/** A store's fault strikes every call and every try to connect, so each is logged once a minute. */
export class FaultLog {
  private readonly loggedAt = new LRUCache<string, number>({ max: 1000 });

  constructor(private readonly write: (line: string) => void) {}

  /** Reports of one `kind` are repeats of one another, whatever their `detail`. */
  report(fault: string, detail?: unknown, kind: string = fault): void {
    const time = now();
    if (time - (this.loggedAt.get(kind) ?? -Infinity) < QUIET_MS) return;
    this.loggedAt.set(kind, time);
    this.write(detail === undefined ? fault : `${fault}: ${describeFault(detail)}`);
  }
}

export function describeFault(detail: unknown): string {
  // A refused connection to a host with two addresses has a code and no message.
  const { message, code } = Object(detail) as { message?: string; code?: string };
  return message || code || String(detail);
}
