import type { Entrant, Gate, GateDefinition, GateOwner, Permit, QueuePlace } from '../gate.js';
import { LocalLimiter } from './local-limiter.js';
import { readRateLimit, type RateLimitSettings } from './options.js';
import { RateLimitedError } from './rate-limited.error.js';
import { SharedTurns } from './shared-turns.js';
import { TurnWait } from './turn-wait.js';

export interface RateLimitState {
  limit: number;
  /** Attempts that could start at once. Of a shared limit, as last heard. */
  available: number;
  /** Calls that wait for their turn. */
  waiting: number;
  /** Only of a shared limit: what this replica keeps to while it is cut off from the others. */
  share?: number;
}

export const rateLimit: GateDefinition<RateLimitSettings> = {
  read: readRateLimit,
  create: (settings, dependency) => new RateLimiter(settings, dependency),
  refusal: ['rateLimited', 'the rate limit is reached'],
  longestWaitMs: ({ maxWait }) => maxWait,
};

/** Takes its turns from the fleet if the limit is shared and the fleet answers, or else counts by itself. */
class RateLimiter implements Gate<RateLimitSettings> {
  private readonly local: LocalLimiter = new LocalLimiter(this.settings, this.dependency);
  /** The number that `local` has divided the limit by. */
  private replicas = 1;
  private turns: SharedTurns | undefined = undefined;

  constructor(
    private settings: RateLimitSettings,
    private readonly dependency: GateOwner,
  ) {}

  enter(attempt: Entrant): Permit | QueuePlace | RateLimitedError {
    const turns = this.sharedTurns();
    if (!turns) return this.local.enter(attempt);
    // Failover sends no call where the limit is spent, so nothing would bring it fresher news.
    const delayMs = attempt.dryRun || turns.hasFreshNews ? turns.dueIn() : 0;
    const tooLongBy = delayMs - turns.maxWaitMs;
    if (tooLongBy > 0) return new RateLimitedError(this.dependency.name, Math.ceil(tooLongBy));
    if (attempt.dryRun && delayMs === 0) return {};
    return new TurnWait(attempt, delayMs, turns, this.local, this.dependency);
  }

  tune(settings: RateLimitSettings): void {
    this.settings = settings;
    this.turns?.tune(settings);
    this.local.tune(shareOf(settings, this.replicas));
  }

  state(): RateLimitState {
    const { limit, shared } = this.settings;
    const turns = this.sharedTurns();
    const { available, waiting } = this.local.state();
    return {
      limit,
      available: turns?.available ?? available,
      waiting: waiting + (this.turns?.waiting ?? 0),
      ...(shared && { share: shareOf(this.settings, this.replicas).limit }),
    };
  }

  isSpent(): boolean {
    return this.local.isSpent();
  }

  /** Undefined if `local` decides. Either way, that is brought up to date with the share. */
  private sharedTurns(): SharedTurns | undefined {
    const fleet = this.settings.shared ? this.dependency.fleet : undefined;
    const replicas = fleet?.replicas ?? 1;
    if (replicas !== this.replicas) this.local.tune(shareOf(this.settings, replicas));
    this.replicas = replicas;
    if (!fleet?.connected) return undefined;
    return (this.turns ??= new SharedTurns(this.settings, this.dependency.name, fleet));
  }
}

/** With more replicas than permits, each has one permit, which comes back more slowly. */
function shareOf(settings: RateLimitSettings, replicas: number): RateLimitSettings {
  const { limit, per } = settings;
  return limit >= replicas
    ? { ...settings, limit: Math.floor(limit / replicas) }
    : { ...settings, limit: 1, per: (per * replicas) / limit };
}
