import { abortBy, signalsAmong, watchSignal } from '../arguments/signals.js';
import type { Waiting } from '../context/runtime.js';
import type { Abort } from '../errors/errors.js';
import type { StopReason } from '../metrics/stop-reason.js';
import { NOT_SET, type Alarm } from '../time/alarms.js';
import type { Call } from './call.js';
import { obstacleToWait } from './decision.js';

/** Ends a wait, with the reason if the call must stop. */
type Done = (reason?: StopReason) => void;

/** Asks for the thing that is awaited, and may give a function to call when the wait is over. */
type Join = (done: Done) => Done | void;

/**
 * Every wait of a call: for a backoff, `onRetry`, the budget or a gate. It gives nothing when the call
 * may go on, and otherwise why it must stop: `whenDue` at the time `until`, or whatever came between.
 */
export function wait(
  call: Call,
  until: number,
  whenDue?: StopReason,
  join?: Join,
): Promise<StopReason | undefined> {
  return new Promise((resolve) => new Wait(call, whenDue, resolve).begin(until, join));
}

export class Wait implements Alarm, Waiting {
  dueAt = 0;
  heapIndex = NOT_SET;
  private cleanUps: Done[] | undefined = undefined;

  constructor(
    readonly call: Call,
    readonly whenDue: StopReason | undefined,
    private readonly resolve: (reason: StopReason | undefined) => void,
  ) {}

  begin(until: number, join?: Join): void {
    const { call } = this;
    const { alarms, waits } = call.plan.runtime;
    call.activity = this;
    waits.add(this);
    if (until < Infinity) alarms.set(this, until);
    const bounds = call.above?.bounds;
    const requestWaits = (bounds?.request ?? bounds?.supervisor)?.waits.add(this);
    if (requestWaits) this.onEnd(() => requestWaits.delete(this));
    for (const signal of signalsAmong(call.args)) {
      this.onEnd(watchSignal(signal, () => call.abort(abortBy(signal))));
    }
    const leave = join?.((reason) => this.end(reason));
    if (leave) this.onEnd(leave);
    this.review();
  }

  ring(): void {
    this.end(this.whenDue);
  }

  abort({ cause }: Abort): void {
    this.end(cause);
  }

  review(): void {
    const obstacle = obstacleToWait(this.call);
    if (obstacle) this.end(obstacle);
  }

  hurry(): void {
    // A gate's queue and `onRetry` have to take their time.
    if (this.whenDue !== 'deadline') this.end(undefined);
  }

  private onEnd(cleanUp: Done): void {
    (this.cleanUps ??= []).push(cleanUp);
  }

  private end(reason: StopReason | undefined): void {
    const { alarms, waits } = this.call.plan.runtime;
    if (!waits.delete(this)) return;
    alarms.clear(this);
    for (const cleanUp of this.cleanUps ?? []) cleanUp(reason);
    this.resolve(reason);
  }
}
