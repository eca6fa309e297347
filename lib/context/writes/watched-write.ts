import type { WriteKind } from '../../classify/classification.js';
import { isObject } from '../../classify/field.js';
import { shared } from '../../settings/shared.js';
import { now } from '../../time/clock.js';
import type { LastResponse } from '../last-response.js';
import type { Scope } from '../scope.js';
import { MOST_DOUBTFUL, type MethodWrites, type TracedWrite } from './method-writes.js';
import { trafficOf } from './traffic.js';
import { Write } from './write.js';

/** The write that each error and response came of, or null for the error of a watched read. */
export const origins = shared('origins', () => new WeakMap<object, WatchedWrite | null>());

/** Of all writes: when the last began, and the last to fail that may have had its effect. */
export const latest = shared('latest-write', () => ({
  beganAt: -Infinity,
  failed: undefined as WeakRef<WatchedWrite> | undefined,
}));

/** The error is that of a read, or of something that was never sent. */
export function noteNoWrite(error: unknown): void {
  if (isObject(error) && !origins.has(error)) origins.set(error, null);
}

/**
 * A write whose outcome an instrument reports. That is what shows whose it is when a limiter has run
 * it in another caller's context: see `borrowed.ts`.
 */
export class WatchedWrite extends Write implements TracedWrite {
  readonly beganAt = (latest.beganAt = now());
  endedAt = Infinity;
  outcome: 'done' | 'failed' | undefined = undefined;
  response: LastResponse | undefined = undefined;
  stray = false;
  readonly follows: boolean;
  readonly isFirst: boolean;
  private readonly methods: MethodWrites[] = [];
  private listedWith: readonly MethodWrites[] = [];

  constructor(
    readonly scope: Scope | undefined,
    kind: WriteKind,
    key?: string,
  ) {
    super(scope, kind, key);
    const traffic = scope && trafficOf(scope);
    const earlierHasEnded = traffic?.hasEnded[kind];
    this.isFirst = earlierHasEnded === undefined;
    this.follows = earlierHasEnded === true;
    for (const { operation } of this.logs) {
      const method = operation.methodWrites;
      if (!method || this.methods.includes(method)) continue;
      this.methods.push(method);
      method.open.add(this);
    }
    if (!traffic) return;
    if (this.isFirst) traffic.hasEnded[kind] = false;
    else if (
      this.doubt().includes(scope.operation.methodWrites!) &&
      this.countsFor(scope.operation)
    ) {
      const doubtful = (scope.operation.writes!.doubtful ??= new Set());
      if (doubtful.size < MOST_DOUBTFUL) doubtful.add(this);
    }
    if (scope.ended) this.goStray();
    else (traffic.open ??= new Set()).add(this);
  }

  wasMadeFor(operation: object): boolean {
    let each = this.scope;
    while (each && each.operation !== operation) each = each.parent;
    return each !== undefined;
  }

  done(): void {
    this.close('done');
  }

  answered(response: LastResponse): void {
    this.response = response;
    this.ledTo(response);
    this.close(response.failed ? 'failed' : 'done');
  }

  /** It was entered by mistake, or another entry stands for it. */
  withdraw(): void {
    this.retract();
    const traffic = this.scope?.traffic;
    traffic?.open?.delete(this);
    if (traffic && this.isFirst) traffic.hasEnded[this.kind] = undefined;
    this.outcome = 'done';
    for (const method of this.methods) method.close(this);
  }

  /** It may have had its effect, unless it has been retracted. */
  failed(error?: unknown): void {
    this.ledTo(error);
    this.close('failed');
  }

  /** It was never sent, or the server refused it. */
  hadNoEffect(error?: unknown): void {
    this.retract();
    this.failed(error);
  }

  /** Any call that receives `outcome`, an error or a response, has this write. */
  ledTo(outcome: unknown): void {
    if (!isObject(outcome)) return;
    // A lost connection gives one error to all its statements, of which any may have run.
    const other = origins.get(outcome);
    if (!other || other.retracted || !this.retracted) origins.set(outcome, this);
  }

  override retract(): void {
    this.scope?.operation.writes?.doubtful?.delete(this);
    super.retract();
  }

  goStray(): void {
    this.stray = true;
    const { traffic, operation } = this.scope!;
    const methods = this.doubt();
    for (const method of methods) method.strayAt = Math.max(method.strayAt, this.beganAt);
    if (traffic!.lent && methods.includes(operation.methodWrites!)) this.disown();
  }

  ownerFound(wasLent: boolean): void {
    if (wasLent) this.scope!.traffic!.lent = true;
    for (const method of this.methods) method.ownerFound(this, wasLent);
  }

  disown(): void {
    const lender = this.scope!.operation;
    lender.writes?.doubtful?.delete(this);
    this.excuse(lender);
  }

  /** Lists it with each method of which another call is under way, and gives those methods. */
  private doubt(): MethodWrites[] {
    const methods = this.methods.filter((method) => method.hasCallsBeside(this.scope));
    for (const method of methods) if (!this.listedWith.includes(method)) method.doubt(this);
    this.listedWith = methods;
    return methods;
  }

  private close(outcome: 'done' | 'failed'): void {
    if (this.outcome) return;
    this.outcome = outcome;
    this.endedAt = now();
    const traffic = this.scope?.traffic;
    traffic?.open?.delete(this);
    if (traffic) traffic.hasEnded[this.kind] = true;
    if (outcome === 'failed' && !this.retracted) latest.failed = new WeakRef(this);
    for (const method of this.methods) method.close(this);
  }
}
