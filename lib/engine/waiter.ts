import { AsyncResource } from 'node:async_hooks';
import type { StopReason } from '../metrics/stop-reason.js';
import { Pause, type PauseOwner } from './pause.js';
import type { Plan } from './plan.js';
import type { Abort, Dependent, Scope } from '../context/scope.js';

/** How a call waits, and how it comes back into its caller's async context afterwards. */
export abstract class Waiter implements Dependent, PauseOwner {
  host: Scope | undefined = undefined;
  previous: Dependent | undefined = undefined;
  next: Dependent | undefined = undefined;
  protected pause: Pause | undefined = undefined;
  /** The caller's async context, for steps that a timer or another call sets off. */
  protected context: AsyncResource | undefined = undefined;

  abstract readonly plan: Plan;

  abstract abort(aborted: Abort): void;
  abstract cancel(): void;
  abstract outOfCallersTime(): void;
  abstract review(): void;
  protected abstract timeIsUp(stopsWith: StopReason | undefined): void;

  protected wait(until: number, stopsWith?: StopReason): Pause {
    this.endPause();
    this.keepContext();
    const pause = (this.pause = new Pause(this, stopsWith));
    this.plan.runtime.alarms.set(pause, until);
    return pause;
  }

  pauseIsOver(pause: Pause): void {
    if (pause !== this.pause) return;
    this.endPause();
    this.inContext(() => this.timeIsUp(pause.stopsWith));
  }

  /** What the call was waiting for has come. */
  protected wake(step: () => void): void {
    this.pause!.leave = undefined;
    this.endPause();
    this.inContext(step);
  }

  protected endPause(): void {
    const { pause } = this;
    if (!pause) return;
    this.pause = undefined;
    this.plan.runtime.alarms.clear(pause);
    pause.leave?.();
  }

  protected keepContext(): void {
    this.context ??= new AsyncResource('RetryableCall');
  }

  protected inContext(step: () => void): void {
    this.context!.runInAsyncScope(step);
  }
}
