import { now } from '../../time/clock.js';
import type { Entrant, Gate, GateDefinition, GateOwner, Outcome, Permit } from '../gate.js';
import { CircuitOpenError } from './circuit-open.error.js';
import { FailureWindow } from './failure-window.js';
import { readCircuitBreaker, type CircuitBreakerSettings } from './options.js';

type BreakerStatus = 'closed' | 'open' | 'halfOpen';
export type CircuitState = BreakerStatus | 'forcedOpen';

export interface BreakerState {
  state: CircuitState;
  /** Those in its window, or those that opened it. */
  attempts: number;
  failures: number;
  /** When the state last changed, in milliseconds since 1970, if it ever has. */
  changedAt: number | undefined;
}

export const circuitBreaker: GateDefinition<CircuitBreakerSettings> = {
  read: readCircuitBreaker,
  create: (settings, dependency) => new CircuitBreaker(settings, dependency),
  refusal: ['circuitOpen', 'the circuit is open'],
  stateKey: 'breaker',
  log: {
    noun: 'circuit',
    states: {
      open: ['warn', 'is open: calls are refused'],
      forcedOpen: ['warn', 'is forced open: calls are refused'],
      closed: ['log', 'is closed: calls go through'],
    },
  },
};

/** Needs no timer: an open breaker turns half-open when it is next looked at. */
export class CircuitBreaker implements Gate<CircuitBreakerSettings> {
  private status: BreakerStatus = 'closed';
  /** Counts changes of status. A slow attempt from before the circuit opened must not close it. */
  private generation = 0;
  private window = new FailureWindow(this.settings);
  private changedAt: number | undefined = undefined;
  private nextProbeAt = 0;
  private probesAdmitted = 0;
  private probesAnswered = 0;
  private failuresInARow = 0;

  constructor(
    private settings: CircuitBreakerSettings,
    private readonly dependency: GateOwner,
  ) {}

  enter(attempt: Entrant): Permit | CircuitOpenError {
    const state = this.circuitState();
    if (state === 'closed' || (state === 'halfOpen' && this.tryProbe())) return this.permit();
    // To refuse what a probe calls would fail every probe, and the circuit would never close.
    if (attempt.permitsAbove(this).length > 0) return { isStale: () => true };
    const waitMs = state === 'open' ? Math.max(0, Math.ceil(this.nextProbeAt - now())) : undefined;
    return new CircuitOpenError(this.dependency.name, waitMs);
  }

  tune(settings: CircuitBreakerSettings): void {
    if (this.status === 'open') this.nextProbeAt += settings.openFor - this.settings.openFor;
    this.settings = this.window.settings = settings;
  }

  state(): BreakerState {
    const state = this.circuitState();
    const { attempts, failures } = this.window;
    return { state, attempts, failures, changedAt: this.changedAt };
  }

  /** After a busy spell, the window's successes keep the circuit closed for seconds into an outage. */
  seesOutage(tolerated: number): boolean {
    return this.circuitState() !== 'closed' || this.failuresInARow > tolerated;
  }

  private circuitState(): CircuitState {
    if (this.status === 'open' && now() >= this.nextProbeAt) this.become('halfOpen');
    return this.dependency.forcedOpen ? 'forcedOpen' : this.status;
  }

  /** An open circuit is let go once a probe has been due for a whole window and no call came. */
  isInUse(): boolean {
    if (this.dependency.forcedOpen) return true;
    return this.status !== 'closed' && now() < this.nextProbeAt + this.settings.window;
  }

  /** The attempts that are under way no longer count. */
  become(status: BreakerStatus): void {
    this.status = status;
    this.generation++;
    this.changedAt = Date.now();
    if (status === 'closed') this.window = new FailureWindow(this.settings);
    this.probesAdmitted = this.probesAnswered = this.failuresInARow = 0;
    if (status === 'open') this.nextProbeAt = now() + this.settings.openFor;
    // Queued calls would otherwise wait on slots that a hung dependency never frees.
    this.dependency.recheckQueued(this);
    this.dependency.announce('breaker', this.dependency.forcedOpen ? 'forcedOpen' : status);
  }

  private permit(): Permit {
    let generation: number | undefined = this.generation;
    const isStale = (): boolean => generation !== this.generation;
    const report = (outcome: Outcome, startedAt: number): void => {
      if (isStale()) return;
      generation = undefined;
      if (this.status === 'closed') this.count(outcome, startedAt);
      else this.countProbe(outcome);
    };
    return { isStale, report, release: () => report('ignored', 0) };
  }

  private tryProbe(): boolean {
    // A probe that hangs must not keep the circuit open for good, so another follows in time.
    if (this.probesAdmitted < this.settings.probes) this.probesAdmitted++;
    else if (now() < this.nextProbeAt) return false;
    this.nextProbeAt = now() + this.settings.openFor;
    return true;
  }

  private count(outcome: Outcome, startedAt: number): void {
    if (outcome === 'ignored') return;
    this.window.add(outcome === 'failure', startedAt);
    this.failuresInARow = outcome === 'failure' ? this.failuresInARow + 1 : 0;
    if (outcome !== 'failure') return;
    const { attempts, failures } = this.window;
    const { minimumCalls, failureRate } = this.settings;
    if (attempts >= minimumCalls && failures / attempts >= failureRate) this.become('open');
  }

  private countProbe(outcome: Outcome): void {
    if (outcome === 'ignored') this.probesAdmitted = Math.max(0, this.probesAdmitted - 1);
    else if (outcome === 'failure') this.become('open');
    else if (++this.probesAnswered >= this.settings.probes) this.become('closed');
  }
}
