import { NOT_SET, type Alarm } from '../time/alarms.js';

/** Whose limit it is: a call's `attemptTimeout` or `totalTimeout`, this service's, or a remote caller's. */
export type LimitOrigin = 'attempt' | 'call' | 'service' | 'caller';

export class TimeLimit implements Alarm {
  heapIndex = NOT_SET;

  constructor(
    public dueAt: number,
    readonly origin: LimitOrigin,
    readonly scope: { readonly over: boolean; expire(limit: TimeLimit): void },
  ) {}

  ring(): void {
    this.scope.expire(this);
  }
}
