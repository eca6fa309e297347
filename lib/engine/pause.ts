import type { StopReason } from '../metrics/stop-reason.js';
import { NOT_SET, type Alarm } from '../time/alarms.js';

export interface PauseOwner {
  pauseIsOver(pause: Pause): void;
  /** Something that may end the wait has changed. */
  review(): void;
}

/** Any time that a call spends waiting: a backoff, a hook, the budget, a queue or a hedge's delay. */
export class Pause implements Alarm {
  dueAt = 0;
  slot = NOT_SET;
  /** Gives up the call's place in whatever it waits for. */
  leave: (() => void) | undefined = undefined;

  constructor(
    readonly waiter: PauseOwner,
    /** Why the call stops when the time is up. Without a reason it goes on. */
    readonly stopsWith: StopReason | undefined,
  ) {}

  ring(): void {
    this.waiter.pauseIsOver(this);
  }
}
