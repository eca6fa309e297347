import { AsyncLocalStorage } from 'node:async_hooks';
import { now } from '../time/clock.js';
import type { LastResponse } from './last-response.js';
import type { Leftovers } from './leftovers.js';
import type { Runtime } from './runtime.js';
import { shared } from './shared.js';
import type { TimeLimit } from './time-limit.js';

// Requests and attempts nest, and form a tree of scopes. Deadlines, holds and aborts travel down it,
// flags and writes up. Async context outlives the work that opened it (in timers, pools and
// streams), so a scope that has ended binds nothing and is looked through.

export const storage = shared('storage', () => new AsyncLocalStorage<Scope | undefined>());

export interface Abortion {
  readonly cause: 'deadline' | 'cancelled';
  readonly reason: unknown;
  /** When the scope counts as ended, if nothing will end it. */
  readonly lapsesAt?: number;
}

/** Work under way in a scope: a call, or an outgoing request. */
export abstract class Dependent {
  host: Scope | undefined = undefined;
  previous: Dependent | undefined = undefined;
  next: Dependent | undefined = undefined;

  /** The scope was aborted, and has let go of this dependent. Must not throw. */
  abstract abort(abortion: Abortion): void;

  /** The client has gone: waits end, and running work may finish. */
  cancel(): void {}

  /** A remote caller's deadline has passed. That ends a call, and leaves any other work alone. */
  outOfCallersTime(): void {}
}

/** Whoever might run a scope's work again, and so must know what it has written. */
export interface Ledger {
  /** Made on first use. */
  idempotencyKey: string | undefined;
  /** The repeats that keep the key: those of this owner, every repeat at any level, or none. */
  readonly keyKeptBy: 'owner' | 'all' | 'none';
  readonly idempotent: boolean;
  /** It may repeat its work even though something beneath has raised the flag. */
  readonly ignoresFlags?: boolean;
  /** It is at least once by contract, as a job is, and so keeps its attempts after a database write. */
  readonly durable?: boolean;
  readonly finished: boolean;
  unsafeWrites: number;
  /** Whether a later attempt has begun, or has been queued. Absent if the work runs once. */
  hasMovedPast?(attempt: number): boolean;
  /** Kept by an incoming request: its writes that may have had an effect, harmless to repeat or not. */
  effects?: number;
  /** Kept by a call: what its attempts' requests have left for a retry to deal with. */
  readonly leftovers?: Leftovers;
}

/** What a scope has learnt from beneath. */
export type Findings = Pick<Scope, 'flagged' | 'retryAfterMs' | 'lastResponse'> & {
  /** The outcome came straight after `lastResponse`. */
  readonly justArrived: boolean;
};

export abstract class Scope {
  ended = false;
  abortion: Abortion | undefined = undefined;
  limit: TimeLimit | undefined = undefined;
  /** Something beneath has raised *retry-not-allowed*. */
  flagged = false;
  /** When the refusal that raised the flag will be over, in milliseconds from then. */
  retryAfterMs: number | undefined = undefined;
  lastResponse: LastResponse | undefined = undefined;
  /**
   * What the last call beneath threw, whose writes that call has already entered. Held weakly: an
   * error can hold a socket, which holds the scope that opened it, and so on without end.
   */
  lastError: WeakRef<object> | undefined = undefined;
  /** The earliest limit above, kept so that deep nesting costs no more. Null until it is looked up. */
  private inherited: TimeLimit | undefined | null = null;
  private firstDependent: Dependent | undefined = undefined;
  protected controller: AbortController | undefined = undefined;

  protected constructor(
    /** The scope that this one was opened in, even if that has ended or this one is detached. */
    public parent: Scope | undefined,
    /** Whether this scope, or one that binds it, can be aborted. */
    readonly abortable: boolean,
  ) {}

  abstract readonly runtime: Runtime;
  abstract readonly ledger: Ledger;
  /** The attempt's number, counting from 1. */
  abstract readonly number: number;

  get over(): boolean {
    return this.ended || (this.abortion?.lapsesAt !== undefined && this.abortion.lapsesAt <= now());
  }

  get detached(): boolean {
    return false;
  }

  /** The scope that binds this one. */
  get above(): Scope | undefined {
    return this.detached ? undefined : binding(this.parent);
  }

  /** The earliest time limit, of this scope and those above. */
  get limiting(): TimeLimit | undefined {
    if (this.inherited === null || this.inherited?.binds === false)
      this.inherited = this.above?.limiting;
    const { inherited } = this;
    return this.limit && !(inherited && inherited.dueAt < this.limit.dueAt)
      ? this.limit
      : inherited;
  }

  /** On the clock of `now()`; `Infinity` if there is none. */
  get deadline(): number {
    return this.limiting?.dueAt ?? Infinity;
  }

  /** When the outgoing requests of this scope are cut short. */
  get cutsAt(): number {
    return this.deadline;
  }

  /** A remote caller's deadline, which stops retries even when it no longer cuts anything short. */
  get callerDeadline(): number {
    return this.above?.callerDeadline ?? Infinity;
  }

  isBoundBy(limit: TimeLimit): boolean {
    return !this.over && this.limit === limit;
  }

  /** This scope's own work gets one attempt. */
  get heldFromAbove(): boolean {
    return this.above?.held ?? false;
  }

  /** Calls in this scope get one attempt. */
  get held(): boolean {
    return this.heldFromAbove;
  }

  /** Requests sent from this scope carry the flag. */
  get sendsFlag(): boolean {
    return this.above?.sendsFlag ?? false;
  }

  /** The client has gone. */
  get cancelled(): boolean {
    return this.above?.cancelled ?? false;
  }

  /** Work is under way that an abort would cut short. */
  get busy(): boolean {
    return this.firstDependent !== undefined;
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.abortion) this.controller.abort(this.abortion.reason);
    }
    return this.controller.signal;
  }

  moveUnder(parent: Scope | undefined): void {
    this.parent = parent;
    this.inherited = null;
  }

  /** Takes in what a response to a request from this scope says. */
  observe(response: LastResponse): void {
    this.lastResponse = response.after(this.lastResponse);
    if (response.failed && response.signals.flagged) this.flagged = true;
  }

  attach(dependent: Dependent): void {
    dependent.host = this;
    dependent.next = this.firstDependent;
    if (this.firstDependent) this.firstDependent.previous = dependent;
    this.firstDependent = dependent;
  }

  detach(dependent: Dependent): void {
    const { previous, next } = dependent;
    if (previous) previous.next = next;
    else this.firstDependent = next;
    if (next) next.previous = previous;
    dependent.host = dependent.previous = dependent.next = undefined;
  }

  /** Aborts all that is under way here. Until `end()`, new calls and requests fail too. */
  abort(abortion: Abortion): void {
    if (this.ended || this.abortion) return;
    this.abortion = abortion;
    this.clearLimit();
    for (let dependent; (dependent = this.firstDependent);) {
      this.detach(dependent);
      dependent.abort(abortion);
    }
    this.controller?.abort(abortion.reason);
  }

  cancelDependents(): void {
    for (const dependent of this.dependents) dependent.cancel();
  }

  protected get dependents(): Dependent[] {
    const dependents: Dependent[] = [];
    for (let each = this.firstDependent; each; each = each.next) dependents.push(each);
    return dependents;
  }

  /** Frees the work that is still under way, which passes to the scope above. */
  end(): void {
    this.ended = true;
    if (this.limit !== undefined) this.clearLimit();
    if (this.firstDependent !== undefined) this.freeDependents();
    if (this.parent !== undefined) this.forgetFinishedParents();
  }

  private freeDependents(): void {
    for (let dependent; (dependent = this.firstDependent);) {
      this.detach(dependent);
      this.above?.attach(dependent);
    }
  }

  /** A call that starts its own successor would otherwise keep every forebear alive. */
  private forgetFinishedParents(): void {
    while (this.parent?.over && this.parent.ledger.finished) {
      this.parent = this.parent.detached ? undefined : this.parent.parent;
    }
  }

  /** Undefined if there are none. */
  get findings(): Findings | undefined {
    const { flagged, retryAfterMs, lastResponse } = this;
    return flagged || lastResponse !== undefined
      ? { flagged, retryAfterMs, lastResponse, justArrived: lastResponse?.justArrived ?? false }
      : undefined;
  }

  /** Hands on what was learnt here, to the scope in which this one's outcome arrives. */
  passUp(): void {
    const { findings } = this;
    if (findings !== undefined) this.above?.takeIn(findings);
  }

  takeIn({ flagged, retryAfterMs, lastResponse, justArrived }: Findings): void {
    if (justArrived) lastResponse!.renew();
    if (lastResponse) this.lastResponse = lastResponse.after(this.lastResponse);
    if (flagged) this.raiseFlag(retryAfterMs);
  }

  noteError(error: unknown): void {
    this.lastError = Object(error) === error ? new WeakRef(error as object) : undefined;
  }

  raiseFlag(retryAfterMs?: number): void {
    this.flagged = true;
    this.retryAfterMs = retryAfterMs;
  }

  protected setLimit(limit: TimeLimit): void {
    this.limit = limit;
    this.runtime.alarms.set(limit, limit.dueAt);
  }

  protected clearLimit(): void {
    if (this.limit) this.runtime.alarms.clear(this.limit);
  }
}

/** The nearest scope, from this one up, that has not ended. */
export function binding(scope: Scope | undefined): Scope | undefined {
  while (scope?.over) scope = scope.detached ? undefined : scope.parent;
  return scope;
}

/** The scope that binds the running code. */
export function currentScope(): Scope | undefined {
  return binding(storage.getStore());
}

/** The leftovers of every call that could repeat what is done in `scope`. */
export function leftoversAround(scope: Scope): Leftovers[] {
  const all: Leftovers[] = [];
  for (let each: Scope | undefined = scope; each; each = each.parent) {
    const leftovers = each.ledger.finished ? undefined : each.ledger.leftovers;
    if (leftovers) all.push(leftovers);
    if (each.detached) break;
  }
  return all;
}
