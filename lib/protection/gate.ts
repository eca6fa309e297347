import type { RefusalError, RefusalReason } from '../errors/errors.js';
import type { Reader } from '../settings/setting.js';
import type { Alarms } from '../time/alarms.js';
import type { Fleet } from './fleet.js';

// A breaker, a rate limit and a bulkhead each answer one question: may this attempt start? Stacking
// them is the hard part, as an attempt that one refuses must give back what it took from the others.
// `Admission` does that once for all, so a gate knows nothing of other gates or of the retry loop.

/** One dependency's breaker, rate limit, bulkhead or the like. */
export interface Gate<Settings = object> {
  /** Lets the attempt through, queues it or refuses it. */
  enter(attempt: Entrant): Permit | QueuePlace | RefusalError;
  /** Hears that an attempt has been queued, at this gate or another, and may refuse it instead. */
  onQueued?(attempt: Entrant): QueuePlace | RefusalError | undefined;
  /** Takes new settings, and keeps its state and its queue. */
  tune(settings: Settings): void;
  /** What the snapshot shows. A `waiting` count also becomes a metric. */
  state(): object;
  /** Whether forgetting the dependency now would lose, say, an open circuit or a slot in use. */
  isInUse?(): boolean;
  /** Whether forgetting it would hand out a fresh allowance early. It is kept while there is room. */
  isSpent?(): boolean;
}

/** What a gate gives the attempt that it lets through. A gate that needs no news returns `{}`. */
export interface Permit {
  /** If so, the permit is released after a wait at a later gate, and this gate is asked again. */
  isStale?(): boolean;
  /** Every gate has let the attempt through. */
  start?(): void;
  report?(outcome: Outcome, startedAt: number, fault?: Fault): void;
  /** Called once, last. `started` is false if the attempt was refused later, left or was undone. */
  release?(started: boolean): void;
}

/** What is known of an attempt's failure. */
export interface Fault {
  /** It ran out of time. */
  readonly timedOut: boolean;
  /** The server's `Retry-After`, up to the policy's `maxRetryAfter`. */
  readonly retryAfterMs: number | undefined;
}

/** A place in a gate's queue. The gate ends it with `resume`: not within `enter`, nor after `leave`. */
export interface QueuePlace {
  /** How long it will take, where that is known. */
  readonly delayMs?: number;
  /** It only awaits the gate's answer, as from Redis. If a real wait follows, the gate calls `expectDelay`. */
  readonly asking?: boolean;
  /** The attempt gives back what later gates have given it, which others could use meanwhile. */
  readonly startsOver?: boolean;
  /** Called once when the wait ends, however it ends. */
  leave(): void;
}

/** The attempt, as a gate sees it. */
export interface Entrant {
  /** The longest that its policy lets it run. It may be `Infinity`. */
  readonly timeoutMs: number;
  /** It only asks what would happen, and is undone at once. */
  readonly dryRun: boolean;
  /** On the clock of `now()`. A turn after this is of no use to it. */
  readonly deadline: number;
  resume(answer: Permit | RefusalError): void;
  /** For a gate that learns only later how long the wait is. The attempt may leave at once. */
  expectDelay(delayMs: number): void;
  /** The valid permits that `gate` gave to the running attempts within which this one was made. */
  permitsAbove(gate: Gate): Permit[];
}

/**
 * What an attempt says about its dependency.
 * - `failure`: an error that is retryable or transient.
 * - `rejected`: any other error. Like a success, it shows that the dependency answers.
 * - `ignored`: nothing. It was cancelled, lost to a hedge, cut short by its caller or never started.
 */
export type Outcome = 'success' | 'failure' | 'rejected' | 'ignored';

/** The dependency, as a gate sees it. */
export interface GateOwner {
  readonly name: string;
  readonly alarms: Alarms;
  readonly forcedOpen: boolean;
  readonly fleet: Fleet | undefined;
  /** The greatest `maxRetryAfter` among its users. */
  readonly longestPauseMs: number;
  /** Emits a `DependencyChange`. Users' listeners run before it returns. */
  announce(type: string, state: string): void;
  /** Soon asks `gate`, which must never queue, about each queued attempt with no valid permit of it. */
  recheckQueued(gate: Gate): void;
}

/** All that the rest of the library knows of one kind of gate. */
export interface GateDefinition<Settings extends object = object> {
  readonly read: Reader<Settings | false>;
  create(settings: Settings, dependency: GateOwner): Gate<Settings>;
  /** The `reason` of its error, and the log's words for that, if it has an error of its own. */
  readonly refusal?: readonly [reason: RefusalReason, why: string];
  /** The longest that it can queue an attempt, for `describe()`. Default: 0. */
  longestWaitMs?(settings: Settings, policy: { maxRetryAfter: number }): number;
  /** Its key in the snapshot, and the `type` of its events. Default: the option's name. */
  readonly stateKey?: string;
  readonly log?: ChangeLog;
}

/** For lines such as "The circuit of orders is open". A state that is left out is not logged. */
export interface ChangeLog {
  readonly noun: string;
  readonly states: Partial<Record<string, [level: 'log' | 'warn', news: string]>>;
}
