import type { RefusalError } from '../errors/errors.js';
import type { Alarms } from '../time/alarms.js';
import { Passage, type Admission, type Caller, type Gates } from './admission.js';
import { Bulkhead, type BulkheadState } from './bulkhead.js';
import { CircuitBreaker, type BreakerStatus } from './circuit-breaker.js';
import { DEFAULT_BUDGET, type BudgetSettings, type ProtectionSettings } from './options.js';
import { RateLimiter, type RateLimitState } from './rate-limiter.js';
import { RetryBudget, type BudgetState, type BudgetStatus } from './retry-budget.js';

export type { Admission } from './admission.js';
export type { Outcome } from './outcome.js';
export type { RetryBudget } from './retry-budget.js';

export type CircuitState = BreakerStatus | 'forcedOpen';

export type DependencyChange =
  | { type: 'breaker'; dependency: string; state: CircuitState }
  | { type: 'budget'; dependency: string; state: BudgetStatus };

/** Has a key for each protection that is on. */
export interface DependencyState {
  budget?: BudgetState;
  breaker?: { state: CircuitState };
  rateLimit?: RateLimitState;
  bulkhead?: BulkheadState;
}

/** For the retries that wait when their budget is turned off. */
const ENOUGH_FOR_ALL: BudgetSettings = { ...DEFAULT_BUDGET, burst: 1_000_000 };

/** The protections that all calls to one dependency share. A later declaration can add to them. */
export class Dependency implements Gates {
  budget: RetryBudget | undefined;
  breaker: CircuitBreaker | undefined = undefined;
  rateLimiter: RateLimiter | undefined = undefined;
  bulkhead: Bulkhead | undefined = undefined;
  forcedOpen = false;
  readonly waiting = new Set<Passage>();

  constructor(
    readonly name: string,
    private readonly alarms: Alarms,
    private readonly onChange: (change: DependencyChange) => void,
  ) {
    this.budget = new RetryBudget(DEFAULT_BUDGET, alarms, (state) =>
      onChange({ type: 'budget', dependency: name, state }),
    );
  }

  /** Undefined when there is nothing to pass. */
  admit(caller?: Caller): Admission | RefusalError | undefined {
    if (!this.breaker && !this.bulkhead && !this.rateLimiter && !this.forcedOpen) return undefined;
    const passage = new Passage(this, caller);
    return passage.advance() ?? passage;
  }

  /** Sets up the protections that are given, and leaves the others as they are. */
  configure({ budget, circuitBreaker, rateLimit, bulkhead }: ProtectionSettings): void {
    if (budget !== undefined) this.budget?.tune(budget || ENOUGH_FOR_ALL);
    if (budget === false) this.budget = undefined;
    if (circuitBreaker) this.breaker = new CircuitBreaker(circuitBreaker, (s) => this.announce(s));
    if (rateLimit) this.rateLimiter = new RateLimiter(rateLimit, this.alarms);
    if (bulkhead) this.bulkhead = new Bulkhead(bulkhead);
  }

  setForcedOpen(forcedOpen: boolean): void {
    if (forcedOpen === this.forcedOpen) return;
    this.forcedOpen = forcedOpen;
    this.breaker?.reset();
    this.announce(forcedOpen ? 'forcedOpen' : 'closed');
  }

  /** Whether forgetting it would lose an open circuit, a held slot or a waiting call. */
  isInUse(): boolean {
    if (this.forcedOpen || this.waiting.size > 0 || this.breaker?.isProtecting()) return true;
    return Boolean(this.budget?.state().waiting || this.bulkhead?.state().running);
  }

  /** Whether forgetting it would hand out a fresh allowance too early. */
  isSpent(): boolean {
    const rateLimit = this.rateLimiter?.state();
    if (rateLimit && rateLimit.available < rateLimit.limit) return true;
    return this.budget?.state().state === 'exhausted';
  }

  state(): DependencyState {
    const circuit = this.forcedOpen ? 'forcedOpen' : this.breaker?.currentStatus();
    return {
      ...(this.budget && { budget: this.budget.state() }),
      ...(circuit && { breaker: { state: circuit } }),
      ...(this.rateLimiter && { rateLimit: this.rateLimiter.state() }),
      ...(this.bulkhead && { bulkhead: this.bulkhead.state() }),
    };
  }

  private announce(state: CircuitState): void {
    // Queued calls would otherwise wait on slots that a hung dependency never frees. They are told
    // later, as the call that opened the circuit is in the middle of a step.
    if (this.waiting.size > 0) {
      void Promise.resolve([...this.waiting]).then((all) => all.forEach((one) => one.reconsider()));
    }
    this.onChange({ type: 'breaker', dependency: this.name, state });
  }
}
