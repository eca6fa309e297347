import { now } from '../time/clock.js';
import { FailureWindow } from './failure-window.js';
import type { CircuitBreakerSettings } from './options.js';
import type { Outcome } from './outcome.js';

export type BreakerStatus = 'closed' | 'open' | 'halfOpen';

/** Needs no timer: an open breaker turns half-open when it is next looked at. */
export class CircuitBreaker {
  /** Counts changes of status. An attempt has a say only in the period that admitted it. */
  period = 0;
  private status: BreakerStatus = 'closed';
  private window: FailureWindow;
  private nextProbeAt = 0;
  private probesAdmitted = 0;
  private probesAnswered = 0;

  constructor(
    private readonly settings: CircuitBreakerSettings,
    private readonly onChange: (status: BreakerStatus) => void,
  ) {
    this.window = new FailureWindow(settings.window);
  }

  /** An attempt that passes must be reported, with the `period` in which it did. */
  tryPass(): boolean {
    return this.status === 'closed' || this.tryProbe();
  }

  report(period: number, outcome: Outcome, startedAt: number): void {
    if (period !== this.period) return;
    if (this.status !== 'closed') return this.reportProbe(outcome);
    if (outcome === 'ignored') return;
    this.window.add(outcome === 'failure', startedAt);
    if (outcome === 'failure' && this.failsTooOften()) this.become('open');
  }

  currentStatus(): BreakerStatus {
    if (this.status === 'open' && now() >= this.nextProbeAt) this.become('halfOpen');
    return this.status;
  }

  /** Unknown while probes are out. */
  retryAfterMs(): number | undefined {
    return this.status === 'open' ? Math.max(0, Math.ceil(this.nextProbeAt - now())) : undefined;
  }

  /** False once a whole window has gone by in which a probe was due and no call came. */
  isProtecting(): boolean {
    return this.status !== 'closed' && now() < this.nextProbeAt + this.settings.window;
  }

  /** Closes it and forgets every attempt so far, without announcing a change. */
  reset(): void {
    this.status = 'closed';
    this.period++;
    this.window = new FailureWindow(this.settings.window);
    this.probesAdmitted = this.probesAnswered = 0;
  }

  private tryProbe(): boolean {
    const status = this.currentStatus();
    if (status !== 'halfOpen') return status === 'closed';
    // A probe that hangs must not keep the circuit open for good, so another follows in time.
    if (this.probesAdmitted < this.settings.probes) this.probesAdmitted++;
    else if (now() < this.nextProbeAt) return false;
    this.nextProbeAt = now() + this.settings.openFor;
    return true;
  }

  private reportProbe(outcome: Outcome): void {
    if (outcome === 'ignored') this.probesAdmitted = Math.max(0, this.probesAdmitted - 1);
    else if (outcome === 'failure') this.become('open');
    else if (++this.probesAnswered >= this.settings.probes) this.become('closed');
  }

  private failsTooOften(): boolean {
    const { attempts, failures } = this.window.totals();
    const { minimumCalls, failureRate } = this.settings;
    return attempts >= minimumCalls && failures / attempts >= failureRate;
  }

  private become(status: BreakerStatus): void {
    this.reset();
    this.status = status;
    if (status === 'open') this.nextProbeAt = now() + this.settings.openFor;
    this.onChange(status);
  }
}
