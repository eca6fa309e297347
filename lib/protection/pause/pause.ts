import { readBoolean } from '../../settings/readers.js';
import { now } from '../../time/clock.js';
import type { Entrant, Gate, GateDefinition, GateOwner, Permit, QueuePlace } from '../gate.js';
import { RateLimitedError } from '../rate-limit/rate-limited.error.js';
import { WaitingLine, type Supply } from '../waiting-line.js';

export interface PauseState {
  /** `paused` until the last call that waited has been let go. */
  state: 'paused' | 'resumed';
  /** Until the first of them is. */
  remainingMs: number;
  waiting: number;
}

/** After a pause, the number of calls that have been let go doubles this often. */
const DOUBLING_MS = 100;
const MOST_WAITING = 10_000;

export const pauseOnRetryAfter: GateDefinition = {
  read: (value, setting) => readBoolean(value, setting) && {},
  create: (_, dependency) => new Pause(dependency),
  longestWaitMs: (_, { maxRetryAfter }) => maxRetryAfter + Math.ceil(rampMs(MOST_WAITING)),
  stateKey: 'pause',
  log: {
    noun: 'traffic',
    states: {
      paused: ['warn', 'is paused: it has asked for a wait'],
      resumed: ['log', 'has resumed'],
    },
  },
};

/** How long after the pause a call goes that has `ahead` before it. */
function rampMs(ahead: number): number {
  return Math.log2(ahead + 1) * DOUBLING_MS;
}

/** All at once, the calls that waited would meet the same limit again. */
export class Pause implements Gate, Supply {
  private readonly line: WaitingLine = new WaitingLine(this, this.dependency.alarms);
  private paused = false;
  private endsAt = 0;
  private letGo = 0;
  /** Whether it has asked the fleet for a pause that began before this gate was made. */
  private caughtUp = false;

  constructor(private readonly dependency: GateOwner) {}

  enter(attempt: Entrant): Permit | QueuePlace | RateLimitedError {
    if (!this.isPaused() || this.line.tryTake()) return this.permit();
    const delayMs = this.dueIn(this.line.size);
    if (this.line.size >= MOST_WAITING)
      return new RateLimitedError(this.dependency.name, Math.ceil(delayMs));
    const resume = (): void => {
      attempt.resume(this.permit());
      this.isPaused();
    };
    return { delayMs, startsOver: true, leave: this.line.join(resume) };
  }

  /** Follows another replica's pause. That one may run with a greater `maxRetryAfter`. */
  join(ms: number): void {
    this.caughtUp = true;
    this.pauseFor(Math.min(ms, this.dependency.longestPauseMs));
  }

  take(): boolean {
    return this.dueIn() === 0 && ++this.letGo > 0;
  }

  dueIn(ahead = 0): number {
    return Math.max(0, this.endsAt + rampMs(this.letGo + ahead) - now());
  }

  tune(): void {}

  state(): PauseState {
    const state = this.isPaused() ? 'paused' : 'resumed';
    return {
      state,
      remainingMs: Math.max(0, Math.ceil(this.endsAt - now())),
      waiting: this.line.size,
    };
  }

  isInUse(): boolean {
    return this.isPaused();
  }

  private pauseFor(ms: number): void {
    if (ms <= 0 || now() + ms <= this.endsAt) return;
    this.endsAt = now() + ms;
    this.letGo = 0;
    this.become(true);
  }

  private isPaused(): boolean {
    if (!this.caughtUp) this.join(this.dependency.fleet?.pauseLeftMs(this.dependency.name) ?? 0);
    if (this.paused && this.line.size === 0 && now() >= this.endsAt) this.become(false);
    return this.paused;
  }

  private permit(): Permit {
    return {
      // A pause may begin while the attempt waits at a later gate.
      isStale: () => this.paused && now() < this.endsAt,
      report: (_, __, fault) => {
        if (!fault?.retryAfterMs) return;
        this.dependency.fleet?.pause(this.dependency.name, fault.retryAfterMs);
        this.pauseFor(fault.retryAfterMs);
      },
    };
  }

  private become(paused: boolean): void {
    if (paused === this.paused) return;
    this.paused = paused;
    this.dependency.announce('pause', paused ? 'paused' : 'resumed');
  }
}
