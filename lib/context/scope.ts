import { AsyncLocalStorage } from 'node:async_hooks';
import type { Abort } from '../errors/errors.js';
import { shared } from '../settings/shared.js';
import { now } from '../time/clock.js';
import { stillApply, UNBOUNDED, type Bounds } from './bounds.js';
import type { LastResponse } from './last-response.js';
import type { Leftovers } from './leftovers.js';
import type { Operation } from './operation.js';
import type { Runtime } from './runtime.js';
import type { TimeLimit } from './time-limit.js';
import type { Traffic } from './writes/traffic.js';
import type { WriteLog } from './writes/write-log.js';

// Requests and attempts nest, and form a tree of scopes. Deadlines, holds and aborts travel down it,
// flags and writes up. Async context outlives the work that opened it (in timers, pools and
// streams), so a scope that is over imposes nothing and is looked through.
//
// A method that pages by calling itself makes the tree thousands deep, so nothing here recurses.

export const storage = shared('storage', () => new AsyncLocalStorage<Scope | undefined>());

/**
 * A timer or a pool that an attempt has made keeps its context for good. So an abort, and the flag
 * of a retry, lapse after this long, even if the attempt never ends.
 */
export const LAPSE_MS = 60_000;

/** Work under way in a scope: a call, or an outgoing request. */
export abstract class Dependent {
  host: Scope | undefined = undefined;

  /** The scope was aborted, and has let go of this dependent. Must not throw. */
  abstract abort(aborted: Abort): void;
}

/** What a scope has learnt from the responses and calls beneath it. */
export type Feedback = Pick<Scope, 'flagged' | 'retryAfterMs' | 'lastResponse'>;

/** The scopes that the abort under way has reached. It grows as they are told. */
let aborting: Set<Scope> | undefined;

export abstract class Scope {
  ended = false;
  aborted: (Abort & { readonly at: number }) | undefined = undefined;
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
  traffic: Traffic | undefined = undefined;
  protected dependents: Set<Dependent> | undefined = undefined;
  protected controller: AbortController | undefined = undefined;
  private knownBounds: Bounds | undefined = undefined;

  protected constructor(
    /** The scope that this one was opened in, even if that is over or this one is detached. */
    public parent: Scope | undefined,
    /** Whether this scope, or one above it, can be aborted. */
    public abortable: boolean,
  ) {}

  abstract readonly runtime: Runtime;
  abstract readonly operation: Operation;
  /** The attempt's number, counting from 1. */
  abstract readonly number: number;

  /** Adds what this scope imposes to what those above do. */
  protected abstract narrow(inherited: Bounds): Bounds;

  get over(): boolean {
    return this.ended || (this.aborted !== undefined && now() - this.aborted.at >= LAPSE_MS);
  }

  get detached(): boolean {
    return false;
  }

  /** Whether writes stay refused here when an abort has lapsed. */
  get forbidsLateWrites(): boolean {
    return false;
  }

  get dependencyName(): string | undefined {
    return undefined;
  }

  /** If its call can fail over: the writes to its dependency that only a key makes safe to repeat. */
  get keyedWrites(): WriteLog | undefined {
    return undefined;
  }

  /** Another attempt of its call has made such a write to another dependency. */
  get keyIsElsewhere(): boolean {
    return false;
  }

  /** A later attempt of its call, or the fallback, has begun. */
  get superseded(): boolean {
    return false;
  }

  /** The nearest scope that this one inherits from. */
  get above(): Scope | undefined {
    return this.detached ? undefined : activeScope(this.parent);
  }

  get bounds(): Bounds {
    if (this.knownBounds !== undefined && stillApply(this.knownBounds)) return this.knownBounds;
    const outdated: Scope[] = [this];
    let { above } = this;
    for (; above && !(above.knownBounds && stillApply(above.knownBounds)); above = above.above) {
      outdated.push(above);
    }
    return outdated.reduceRight(
      (inherited, scope) => (scope.knownBounds = scope.narrow(inherited)),
      above?.knownBounds ?? UNBOUNDED,
    );
  }

  /** The first limit that will end a call here. A remote caller's does not, after a write. */
  get earliestLimit(): TimeLimit | undefined {
    const { limit, request } = this.bounds;
    const callerLimit = request?.effects === 0 ? request.callerLimit : undefined;
    return callerLimit && !(limit && limit.dueAt <= callerLimit.dueAt) ? callerLimit : limit;
  }

  /** On the clock of `now()`; `Infinity` if there is none. */
  get deadline(): number {
    return this.earliestLimit?.dueAt ?? Infinity;
  }

  /** When the outgoing requests of this scope are cut short. */
  get cutsAt(): number {
    return this.deadline;
  }

  /** This scope's own work gets one attempt. */
  get heldFromAbove(): boolean {
    return this.above?.bounds.heldBy !== undefined;
  }

  /** Requests sent from this scope carry the flag. */
  get sendsFlag(): boolean {
    const { flaggedBy } = this.bounds;
    return flaggedBy !== undefined && now() < flaggedBy.flagsUntil;
  }

  /** Work is under way that an abort would cut short. */
  get busy(): boolean {
    return Boolean(this.dependents?.size);
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.aborted) this.controller.abort(this.aborted.reason);
    }
    return this.controller.signal;
  }

  /** For a scope that has ended while its work goes on, as a generator's does. */
  abortSignal(reason: unknown): void {
    this.controller?.abort(reason);
  }

  moveUnder(parent: Scope | undefined): void {
    this.parent = parent;
    this.knownBounds = undefined;
  }

  attach(dependent: Dependent): void {
    dependent.host = this;
    (this.dependents ??= new Set()).add(dependent);
  }

  detach(dependent: Dependent): void {
    dependent.host = undefined;
    this.dependents?.delete(dependent);
  }

  /** Aborts all that is under way here and beneath. Until `end()`, new calls and requests fail too. */
  abort({ cause, reason }: Abort): void {
    if (this.ended || this.aborted) return;
    this.aborted = { cause, reason, at: now() };
    this.clearLimit();
    if (aborting) return void aborting.add(this);
    try {
      for (const scope of (aborting = new Set<Scope>([this]))) scope.stopWork(scope.aborted!);
    } finally {
      aborting = undefined;
    }
  }

  /** Frees the work that is still under way, which passes to the scope above. */
  end(): void {
    if (!this.ended) this.traffic?.scopeEnded();
    this.ended = true;
    this.clearLimit();
    if (this.dependents !== undefined) {
      for (const dependent of this.dependents) {
        this.detach(dependent);
        this.above?.attach(dependent);
      }
    }
    // A call that starts its own successor would otherwise keep every forebear alive.
    this.knownBounds = undefined;
    while (this.parent?.ended && this.parent.operation.finished) {
      this.parent = this.parent.detached ? undefined : this.parent.parent;
    }
  }

  /** Takes in what a response to a request from this scope says. */
  observe(response: LastResponse): void {
    this.lastResponse = response.after(this.lastResponse);
    if (response.failed && response.signals.flagged) this.flagged = true;
  }

  /** Hands on what was learnt here, to the scope in which this one's outcome arrives. */
  passUp(): void {
    if (this.flagged || this.lastResponse !== undefined) this.above?.takeIn(this);
  }

  takeIn({ flagged, retryAfterMs, lastResponse }: Feedback): void {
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

  protected stopWork(aborted: Abort): void {
    for (const dependent of this.dependents ?? []) {
      this.detach(dependent);
      dependent.abort(aborted);
    }
    this.controller?.abort(aborted.reason);
  }

  protected setLimit(limit: TimeLimit): void {
    this.limit = limit;
    this.runtime.alarms.set(limit, limit.dueAt);
  }

  protected clearLimit(): void {
    if (this.limit !== undefined) this.runtime.alarms.clear(this.limit);
  }
}

/** The nearest scope, from this one up, that is not over. */
export function activeScope(scope: Scope | undefined): Scope | undefined {
  while (scope?.over) scope = scope.detached ? undefined : scope.parent;
  return scope;
}

/** The active scope of the running code. */
export function currentScope(): Scope | undefined {
  return activeScope(storage.getStore());
}

/** That of `scope`, and those of all the scopes that it was opened in. */
export function operationsAround(scope: Scope | undefined): Operation[] {
  const operations: Operation[] = [];
  for (; scope; scope = scope.parent) operations.push(scope.operation);
  return operations;
}

/** Those of the nearest call that could repeat what is done in `scope`. */
export function leftoversOf(scope: Scope | undefined): Leftovers | undefined {
  while (scope && (scope.operation.attempts === undefined || scope.operation.finished)) {
    scope = scope.detached ? undefined : scope.parent;
  }
  return scope?.operation.leftovers;
}
