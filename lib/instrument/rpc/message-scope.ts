import { nextTick } from 'node:process';
import { isObservable, Observable } from 'rxjs';
import type { Bounds } from '../../context/bounds.js';
import { RequestScope } from '../../context/request-scope.js';
import { storage } from '../../context/scope.js';
import type { TimeLimit } from '../../context/time-limit.js';
import { endEventually } from '../abandoned.js';
import type { ConsumedMessage } from '../consumers/consumed-message.js';

/** An incoming RPC, message or event, from before its guards until its first answer. */
export class MessageScope extends RequestScope {
  /** Told when the handler fails past its exception filters, so that Nest has to make up a reply. */
  onRejection: ((error: unknown) => void) | undefined = undefined;
  delivery: ConsumedMessage | undefined = undefined;
  private endAbandoned: (() => void) | undefined = undefined;

  /** Runs Nest's handler: guards, interceptors, pipes, the method and exception filters. */
  async handle(handler: () => unknown): Promise<unknown> {
    const { delivery } = this;
    let result: unknown;
    try {
      result = await storage.run(this, delivery?.admit(handler) ?? handler);
    } catch (error) {
      this.onRejection?.(error);
      this.end();
      if (delivery) return delivery.concludeFailed(error);
      throw error;
    }
    if (isObservable(result)) result = this.follow(delivery?.awaitRuns(result) ?? result);
    else this.end();
    return delivery ? delivery.conclude(result) : result;
  }

  override expire(limit: TimeLimit): void {
    super.expire(limit);
    this.endAbandoned?.();
  }

  /** The error as the transport is to send it. */
  toReply(error: unknown): unknown {
    return error;
  }

  protected override narrow(): Bounds {
    const { delivery } = this;
    return delivery ? { ...super.narrow(), delivery, supervisor: delivery } : super.narrow();
  }

  /** Errors, and all results once there is an interceptor, come as an Observable that is yet to run. */
  private follow(source: Observable<unknown>): Observable<unknown> {
    let subscribed = false;
    // Nest does not subscribe if the caller has gone.
    nextTick(() => subscribed || this.end());
    return new Observable((subscriber) => {
      subscribed = true;
      // An event's values answer nobody, and its work goes on until the last.
      const pass = (notify: () => void): void => storage.run(this, notify);
      const answer = (notify: () => void): void => {
        if (!this.ended) this.end();
        pass(notify);
      };
      subscriber.add(() => this.abandon());
      return storage.run(this, () =>
        source.subscribe({
          next: (value) => (this.delivery?.isEvent ? pass : answer)(() => subscriber.next(value)),
          error: (error) => answer(() => subscriber.error(this.toReply(error))),
          complete: () => answer(() => subscriber.complete()),
        }),
      );
    });
  }

  /** The method may still be running, and nothing will tell when it ends. Its deadline still holds. */
  private abandon(): void {
    if (this.ended) return;
    if (this.deadline === Infinity || this.outOfTime) this.end();
    else this.endAbandoned ??= endEventually(this);
  }
}
