import { DeadlineExceededError } from '../errors/errors.js';
import { now } from '../time/clock.js';
import type { Bounds, Incoming } from './bounds.js';
import type { Runtime, Waiting } from './runtime.js';
import { TimeLimit } from './time-limit.js';
import { WorkScope } from './work-scope.js';
import { hasWritten, WriteLog } from './writes/write-log.js';

/** What a caller's headers ask for. */
export interface CallerLimits {
  /** The caller sent the flag, which holds the request's calls to one attempt. */
  readonly held: boolean;
  /** `Infinity` if the caller set no deadline. */
  readonly callerMs: number;
  /** Envoy's timeout for a request that is still arriving. Its clock starts at the last byte. */
  readonly afterReceiptMs?: number;
}

/** With the milliseconds that this service allows, or `Infinity`. */
export type RequestLimits = CallerLimits & { readonly serviceMs: number };

/**
 * An incoming request or message, from its arrival until its answer begins.
 *
 * The service's own deadline cuts everything short. The caller's was not chosen by this app, and
 * must lose no work: a handler that has charged a card has to go on and store the order. So it
 * ends only calls, and once the request has begun a write it only stops their retries.
 */
export class RequestScope extends WorkScope implements Incoming {
  readonly keyKeptBy = 'none';
  readonly flagsUntil = Infinity;
  effects = 0;
  callerLimit: TimeLimit | undefined = undefined;
  disconnected = false;
  private readonly afterReceiptMs: number;
  private readonly heldByCaller: boolean;
  private ownWrites: WriteLog | undefined = undefined;
  private ownWaits: Set<Waiting> | undefined = undefined;

  constructor(runtime: Runtime, limits: RequestLimits) {
    const { held, callerMs, afterReceiptMs = Infinity, serviceMs } = limits;
    super(runtime, undefined, Math.min(callerMs, afterReceiptMs, serviceMs) < Infinity);
    this.heldByCaller = held;
    this.afterReceiptMs = afterReceiptMs;
    if (serviceMs < Infinity) this.setLimit(new TimeLimit(now() + serviceMs, 'service', this));
    if (callerMs < Infinity) this.allow(callerMs);
  }

  get waits(): Set<Waiting> {
    return (this.ownWaits ??= new Set());
  }

  override get cutsAt(): number {
    return this.limit?.dueAt ?? Infinity;
  }

  override get signal(): AbortSignal {
    // A write that began after the caller's deadline has put an end to that deadline.
    if (this.controller?.signal.aborted && !this.outOfTime) this.controller = undefined;
    const { signal } = (this.controller ??= new AbortController());
    if (this.outOfTime) this.controller.abort(this.aborted?.reason ?? new DeadlineExceededError());
    return signal;
  }

  override get heldFromAbove(): boolean {
    return this.heldByCaller;
  }

  get writesOutsideCalls(): WriteLog {
    return (this.ownWrites ??= new WriteLog(this));
  }

  /**
   * Whether an error response must carry the flag. A database write outside any call may be a guard's
   * `UPDATE last_seen`, so it counts only if `writeFailed`: for an RPC, or the 5xx of a POST or PATCH.
   */
  forbidsRetry(writeFailed: boolean = true): boolean {
    const { lastResponse } = this;
    const vetoed = lastResponse?.signals.vetoed === true && lastResponse.retryable;
    return this.flagged || hasWritten(this) || vetoed || (writeFailed && !!this.ownWrites?.count);
  }

  protected get outOfTime(): boolean {
    return this.aborted !== undefined || (!this.ended && now() >= this.deadline);
  }

  retractEffect(): void {
    const limit = this.callerLimit;
    // The deadline may have rung in vain while the write was under way.
    if (--this.effects === 0 && limit && !this.ended) this.runtime.alarms.set(limit, limit.dueAt);
  }

  /** The last byte of the request has arrived. */
  received(): void {
    if (!this.ended) this.allow(this.afterReceiptMs);
  }

  /** The client no longer wants an answer: waits end, and running work may finish. */
  disconnect(): void {
    this.disconnected = true;
    for (const wait of this.waits) wait.review();
  }

  expire(limit: TimeLimit): void {
    const reason = new DeadlineExceededError();
    if (limit.origin === 'service') return this.abort({ cause: 'deadline', reason });
    // A timer may fire just before the clock agrees.
    limit.dueAt = Math.min(limit.dueAt, now());
    if (this.effects > 0) return this.waits.forEach((wait) => wait.review());
    const calls = [...(this.dependents ?? [])].filter((dependent) => 'attempts' in dependent);
    for (const call of calls) call.abort({ cause: 'deadline', reason });
    this.controller?.abort(reason);
  }

  override end(): void {
    if (this.callerLimit) this.runtime.alarms.clear(this.callerLimit);
    super.end();
  }

  protected narrow(): Bounds {
    const heldBy = this.heldByCaller ? this : undefined;
    return { limit: this.limit, heldBy, flaggedBy: heldBy, request: this };
  }

  private allow(callerMs: number): void {
    const dueAt = now() + callerMs;
    if (this.callerLimit && this.callerLimit.dueAt <= dueAt) return;
    this.runtime.alarms.set((this.callerLimit ??= new TimeLimit(dueAt, 'caller', this)), dueAt);
  }
}
