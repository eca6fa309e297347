import { DeadlineExceededError } from '../errors/errors.js';
import { now } from '../time/clock.js';
import type { Runtime } from './runtime.js';
import { TimeLimit } from './time-limit.js';
import { WorkScope } from './work-scope.js';

/** What an incoming request brings with it. */
export interface Inheritance {
  /** The caller sent the flag. */
  held: boolean;
  /** Milliseconds that the caller allows, or `Infinity`. */
  callerMs: number;
  /** Milliseconds that this service allows, or `Infinity`. */
  serviceMs: number;
}

/** An incoming request or message, from its arrival until its answer begins. */
export class RequestScope extends WorkScope {
  readonly keyKeptBy = 'none';
  private readonly heldByCaller: boolean;
  private disconnected = false;

  constructor(runtime: Runtime, { held, callerMs, serviceMs }: Inheritance) {
    const allowedMs = Math.min(callerMs, serviceMs);
    super(runtime, undefined, allowedMs < Infinity);
    this.heldByCaller = held;
    if (!this.abortable) return;
    const origin = serviceMs <= callerMs ? 'service' : 'caller';
    this.setLimit(new TimeLimit(now() + allowedMs, origin, this));
  }

  override get heldFromAbove(): boolean {
    return this.heldByCaller;
  }

  override get sendsFlag(): boolean {
    return this.heldByCaller;
  }

  override get cancelled(): boolean {
    return this.disconnected;
  }

  /** Whether an error response must carry the flag. */
  get forbidsRetry(): boolean {
    return this.flagged || this.unsafeWrites > 0;
  }

  /** The client no longer wants an answer. */
  disconnect(): void {
    this.disconnected = true;
    this.cancelDependents();
  }

  expire(): void {
    this.abort({ cause: 'deadline', reason: new DeadlineExceededError() });
  }
}
