import type { RefusalError } from '../errors/errors.js';
import type { Alarms } from '../time/alarms.js';
import { Admission, type Caller } from './admission.js';
import { Agreement, type Declaration } from './agreement.js';
import { Backlog } from './backlog.js';
import { CircuitBreaker } from './breaker/circuit-breaker.js';
import { RetryBudget } from './budget/retry-budget.js';
import type { Fleet } from './fleet.js';
import type { Gate, GateOwner } from './gate.js';
import { GATES } from './gates.js';
import type { DependencyChange, DependencyState } from './gates.js';
import type { Pause } from './pause/pause.js';

export type { Admission, Caller, Declaration, DependencyChange, DependencyState };
export type { Account } from './budget/account.js';
export type { Batch } from './budget/batches.js';
export type { Fault, Outcome } from './gate.js';

const BREAKER = GATES.findIndex(({ option }) => option === 'circuitBreaker');
const PAUSE = GATES.findIndex(({ option }) => option === 'pauseOnRetryAfter');
const NEVER_OPENS = { failureRate: 1, minimumCalls: Infinity, window: 1, openFor: 1, probes: 1 };

/** The protections that all calls to one dependency share. A later declaration can add to them. */
export class Dependency implements GateOwner {
  budget: RetryBudget | undefined = new RetryBudget(this);
  forcedOpen = false;
  longestPauseMs = 0;
  /** In the places of `GATES`. Empty until one is switched on. */
  private readonly gates: (Gate | undefined)[] = [];
  /** Every gate that was ever on, so that switching one off and on again gives no fresh allowance. */
  private readonly made: (Gate | undefined)[] = [];
  private readonly queued = new Set<Admission>();
  private held: Backlog | undefined = undefined;
  readonly agreement = new Agreement(this.name);

  constructor(
    readonly name: string,
    readonly alarms: Alarms,
    private readonly onChange: (change: DependencyChange) => void,
    private readonly app: { readonly fleet: Fleet | undefined },
  ) {}

  get fleet(): Fleet | undefined {
    return this.app.fleet;
  }

  get backlog(): Backlog {
    return (this.held ??= new Backlog(this.alarms));
  }

  /** Whether its circuit is open, or more than `tolerated` attempts in a row have failed. Only a breaker can tell. */
  isDown(tolerated: number): boolean {
    return (this.gates[BREAKER] as CircuitBreaker | undefined)?.seesOutage(tolerated) === true;
  }

  /** An attempt has given back its permits. */
  released(): void {
    this.held?.noteRelease();
  }

  /** Undefined when no gate is on. */
  admit(caller?: Caller, dryRun: boolean = false): Admission | RefusalError | undefined {
    if (this.gates.length === 0) return undefined;
    const admission = new Admission(this.gates, this.queued, caller, dryRun);
    return admission.advance() ?? admission;
  }

  /** 0 if an attempt would start at once, and `Infinity` if it would be refused. It takes nothing. */
  expectedWaitMs(caller: Caller): number {
    const admission = this.admit(caller, true);
    if (admission && 'reason' in admission) return Infinity;
    // A bulkhead cannot tell how long its queue will take.
    const waitMs = admission?.queued ? Math.max(1, admission.delayMs) : 0;
    admission?.undo();
    return waitMs;
  }

  /** Sets up or changes protections, which keep their state. Throws if it contradicts another user. */
  configure(declaration: Declaration): void {
    const changed = this.agreement.accept(declaration);
    this.longestPauseMs = Math.max(this.longestPauseMs, declaration.settings.maxRetryAfter);
    if (!changed) return;
    if (changed.budget) this.budget ??= new RetryBudget(this);
    if (changed.budget !== undefined) this.budget?.tune(changed.budget);
    if (changed.budget === false) this.budget = undefined;
    for (const [index, gate] of GATES.entries()) {
      const own =
        changed[gate.option] === false && index === BREAKER && this.forcedOpen
          ? NEVER_OPENS
          : changed[gate.option];
      // One that is switched off still serves the calls in its queue.
      if (own === false && this.gates[index]) this.gates[index] = undefined;
      if (!own) continue;
      const existing = this.gates[index] ?? this.made[index];
      this.gates[index] = this.made[index] = existing ?? gate.create(own, this);
      existing?.tune(own);
    }
  }

  /** It is the breaker that refuses, so a dependency that has none is lent one while it is forced. */
  setForcedOpen(forcedOpen: boolean): void {
    if (forcedOpen === this.forcedOpen) return;
    this.forcedOpen = forcedOpen;
    const breaker = (this.gates[BREAKER] ??= new CircuitBreaker(NEVER_OPENS, this));
    if (!forcedOpen && !this.agreement.isOn('circuitBreaker')) this.gates[BREAKER] = undefined;
    (breaker as CircuitBreaker).become('closed');
  }

  /** For a pause that another replica has been asked for. */
  joinPause(ms: number): void {
    (this.gates[PAUSE] as Pause | undefined)?.join(ms);
  }

  isInUse(): boolean {
    if (this.queued.size > 0 || this.gates.some((gate) => gate?.isInUse?.())) return true;
    return Boolean(this.held?.size || this.budget?.state().waiting);
  }

  isSpent(): boolean {
    if (this.gates.some((gate) => gate?.isSpent?.())) return true;
    return this.budget?.state().state === 'exhausted';
  }

  state(): DependencyState {
    const state: Record<string, object> = this.budget ? { budget: this.budget.state() } : {};
    this.gates.forEach((gate, index) => gate && (state[GATES[index].stateKey] = gate.state()));
    return state;
  }

  announce(type: string, state: string): void {
    this.onChange({ type, dependency: this.name, state } as DependencyChange);
  }

  recheckQueued(gate: Gate): void {
    const index = this.gates.indexOf(gate);
    if (index < 0 || this.queued.size === 0) return;
    // Not now: the gate may be in the middle of `enter` or `report` for one of these attempts.
    void Promise.resolve([...this.queued]).then((all) => all.forEach((one) => one.recheck(index)));
  }
}
