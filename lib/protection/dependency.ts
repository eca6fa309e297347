import type { RefusalError } from '../errors/errors.js';
import type { Setting } from '../settings/setting.js';
import type { Alarms } from '../time/alarms.js';
import { Admission, type Caller } from './admission.js';
import { Agreement } from './agreement.js';
import { CircuitBreaker } from './breaker/circuit-breaker.js';
import { RetryBudget } from './budget/retry-budget.js';
import type { Gate, GateOwner } from './gate.js';
import { GATES } from './gates.js';
import type { DependencyChange, DependencyState, ProtectionSettings } from './gates.js';

export type { Admission, Caller, DependencyChange, DependencyState, RetryBudget };
export type { Outcome } from './gate.js';

const BREAKER = GATES.findIndex(({ option }) => option === 'circuitBreaker');
const NEVER_OPENS = { failureRate: 1, minimumCalls: Infinity, window: 1, openFor: 1, probes: 1 };

/** The protections that all calls to one dependency share. A later declaration can add to them. */
export class Dependency implements GateOwner {
  budget: RetryBudget | undefined = new RetryBudget(this);
  forcedOpen = false;
  /** In the places of `GATES`. Empty until one is switched on. */
  private readonly gates: (Gate | undefined)[] = [];
  private readonly queued = new Set<Admission>();
  private readonly agreement = new Agreement();

  constructor(
    readonly name: string,
    readonly alarms: Alarms,
    private readonly onChange: (change: DependencyChange) => void,
  ) {}

  /** Undefined when no gate is on. */
  admit(caller?: Caller): Admission | RefusalError | undefined {
    if (this.gates.length === 0) return undefined;
    const admission = new Admission(this.gates, this.queued, caller);
    return admission.advance() ?? admission;
  }

  /** Sets up the protections that `owner` is the first to ask for. Throws if it contradicts another. */
  configure(settings: ProtectionSettings, owner: Setting): void {
    const added = this.agreement.accept(settings, owner, this.name);
    if (!added) return;
    if (added.budget !== undefined) this.budget?.tune(added.budget);
    if (added.budget === false) this.budget = undefined;
    for (const [index, gate] of GATES.entries()) {
      const own = added[gate.option];
      if (own) this.gates[index] = gate.create(own, this);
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

  isInUse(): boolean {
    if (this.queued.size > 0 || this.gates.some((gate) => gate?.isInUse?.())) return true;
    return Boolean(this.budget?.state().waiting);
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
