import { NOT_SET, type Alarm } from '../time/alarms.js';

/** Whose limit it is: a call's `attemptTimeout` or `totalTimeout`, this service's, or a remote caller's. */
export type LimitOrigin = 'attempt' | 'call' | 'service' | 'caller';

interface Limited {
  isBoundBy(limit: TimeLimit): boolean;
  expire(limit: TimeLimit): void;
}

export class TimeLimit implements Alarm {
  slot = NOT_SET;

  constructor(
    public dueAt: number,
    readonly origin: LimitOrigin,
    private readonly limited: Limited,
  ) {}

  get binds(): boolean {
    return this.limited.isBoundBy(this);
  }

  ring(): void {
    this.limited.expire(this);
  }
}
