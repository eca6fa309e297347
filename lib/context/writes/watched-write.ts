import type { WriteKind } from '../../classify/classification.js';
import { isObject } from '../../classify/field.js';
import { shared } from '../../settings/shared.js';
import { now } from '../../time/clock.js';
import type { LastResponse } from '../last-response.js';
import type { Scope } from '../scope.js';
import type { MethodWrites, TracedWrite } from './method-writes.js';
import { trafficOf } from './traffic.js';
import { Write } from './write.js';
import type { WriteLog } from './write-log.js';

/** The write that each error and response came of, or null for the error of a watched read. */
export const origins = shared('origins', () => new WeakMap<object, WatchedWrite | null>());

/** Of all writes that have failed and may have had their effect. */
export const latest = shared('latest-write', () => ({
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
  readonly beganAt = now();
  outcome: 'done' | 'failed' | undefined = undefined;
  response: LastResponse | undefined = undefined;
  stray = false;
  readonly follows: boolean;
  private readonly methods: MethodWrites[] = [];
  /** The log of its scope's call, while the write counts there only for want of another owner. */
  private lender: WriteLog | undefined = undefined;

  constructor(
    readonly scope: Scope | undefined,
    kind: WriteKind,
    key?: string,
  ) {
    super(scope, kind, key);
    const traffic = scope && trafficOf(scope);
    this.follows = traffic?.lastKind === kind;
    for (const { operation } of this.logs) {
      const method = operation.methodWrites;
      if (!method || this.methods.includes(method)) continue;
      this.methods.push(method);
      method.open.add(this);
    }
    if (scope?.ended) this.goStray();
    else if (traffic) (traffic.open ??= new Set()).add(this);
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
    this.scope?.traffic?.open?.delete(this);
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
    this.undoubt();
    super.retract();
  }

  goStray(): void {
    const { operation, traffic } = this.scope!;
    this.stray = true;
    const others = this.methods.filter((method) => method.hasCallsBeside(this.scope!));
    for (const method of others) method.addStray(this);
    const mayBeLent = this.follows && others.includes(operation.methodWrites!);
    if (!mayBeLent || !this.countsFor(operation)) return;
    this.lender = operation.writes!;
    this.lender.doubted++;
    if (traffic!.lent) this.disown();
  }

  disown(): void {
    const { lender } = this;
    if (this.stray) this.scope!.traffic!.lent = true;
    for (const method of this.methods) method.removeStray(this);
    this.undoubt();
    this.leave((log) => log === lender);
  }

  private undoubt(): void {
    if (this.lender) this.lender.doubted--;
    this.lender = undefined;
  }

  private close(outcome: 'done' | 'failed'): void {
    if (this.outcome) return;
    this.outcome = outcome;
    const traffic = this.scope?.traffic;
    traffic?.open?.delete(this);
    if (traffic) traffic.lastKind = this.kind;
    if (outcome === 'failed' && !this.retracted) latest.failed = new WeakRef(this);
    for (const method of this.methods) method.close(this);
  }
}
