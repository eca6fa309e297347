import {
  catchError,
  concatWith,
  defer,
  finalize,
  ignoreElements,
  isObservable,
  throwError,
  type Observable,
} from 'rxjs';
import { classify } from '../../classify/classify.js';
import { Delivery, MOST_HELD, type Handlers, type Settlement } from '../../context/delivery.js';
import type { RequestScope } from '../../context/request-scope.js';
import { operationsAround, storage } from '../../context/scope.js';
import type { Objection, Supervisor } from '../../context/supervisor.js';
import { hasWritten } from '../../context/writes/write-log.js';
import type { Call } from '../../engine/call.js';
import { classifyIn } from '../../engine/failure.js';
import { CallCancelledError } from '../../errors/errors.js';
import type { StopReason } from '../../metrics/stop-reason.js';
import type { DeadLetters } from './broker.js';
import type { Consumer } from './consumer.js';
import { holdBack } from './hold-back.js';
import { MethodRuns } from './method-runs.js';

/** A requeued message comes straight back. After retries, that must not multiply them. */
const REQUEUE_AFTER_MS = { retried: 30_000, untried: 1000 };

const MOVE_AGAIN_AFTER_MS = 5000;

type Failed = { readonly error: unknown };

/** Supervises a message's calls, and settles it when Nest is done with it, unless its handler has or will. */
export class ConsumedMessage extends Delivery implements Supervisor {
  /** What was thrown, before an exception filter made a reply of it. */
  thrown: Failed | undefined = undefined;
  private runs: MethodRuns | undefined = undefined;
  private lastAttempts: Set<Call> | undefined = undefined;

  constructor(
    private readonly scope: RequestScope,
    private readonly consumer: Consumer,
    handlers: Handlers,
    isEvent: boolean,
    payload: unknown,
    private readonly context: unknown,
  ) {
    super(scope, consumer, handlers, isEvent, payload);
    consumer.broker.watch?.(this, context);
    consumer.enter(this);
  }

  get unattended(): boolean {
    return this.isEvent;
  }

  /** A shutdown has cut short the waits that were under way, and leaves no time for new ones. */
  get hurried(): boolean {
    return this.isEvent && this.closing;
  }

  holdBack(call: Call): Promise<StopReason | undefined> | undefined {
    return holdBack(call, this);
  }

  /** A message that can come again is let go at a shutdown. One that cannot gets a last attempt. */
  objectionTo(call: Call): Objection | undefined {
    if (this.isSettledFor(call)) {
      // A fallback would give up a message that its handler has sent back.
      const reason = this.comesAgain ? 'cancelled' : 'retryNotAllowed';
      return { reason, overrules: this.comesAgain, rule: 'settledMessage' };
    }
    if (!this.isEvent) return undefined;
    if (this.mustLetGo) return { reason: 'cancelled' };
    const hadLastAttempt = this.timeLeftMs <= 0 || this.lastAttempts?.has(call);
    return hadLastAttempt ? { reason: 'retryNotAllowed' } : undefined;
  }

  /** In a shutdown, a call's retry is its last. */
  noteRetry(call: Call): void {
    if (this.closing) (this.lastAttempts ??= new Set()).add(call);
  }

  noteStop({ method }: Call, reason: StopReason, error: unknown): void {
    if (reason === 'cancelled' && this.isEvent && this.mustLetGo) this.interrupt();
    if (!this.isHandler(method)) return;
    this.stopped = { error, unsafe: reason === 'unsafeWrite' };
    // The attempt that took the means has failed. A fallback may take them again.
    this.forgetMeans();
  }

  /** An event that arrives in a shutdown is not begun, if the broker can give it to another. */
  admit(handler: () => unknown): () => unknown {
    if (!this.isEvent || !this.isLeaving) return handler;
    this.interrupt();
    return () => throwError(() => new CallCancelledError());
  }

  override hold(): boolean {
    if (super.hold()) return true;
    const fault = `${MOST_HELD} messages are held back, so further ones fail instead of waiting.`;
    if (this.isEvent) this.consumer.log.report(fault);
    return false;
  }

  protected currentOperations(): object[] {
    return operationsAround(storage.getStore());
  }

  /** Told of a method that runs beneath an interceptor. */
  noteRun(run: Promise<unknown>): void {
    if (this.isEvent) (this.runs ??= new MethodRuns()).add(run);
  }

  /** Holds back a failure while the method still runs: sent again now, the event would take effect twice. */
  awaitRuns(result: Observable<unknown>): Observable<unknown> {
    const failLater = async (runs: MethodRuns, error: unknown): Promise<void> => {
      const succeeded = await runs.succeedLate();
      this.outlasted = !runs.areOver;
      // Of several handlers, the failure may be another's.
      if (!succeeded || this.handlers.areSeveral) throw error;
      this.thrown = undefined;
    };
    return result.pipe(
      catchError((error: unknown) =>
        this.runs?.areOver === false ? failLater(this.runs, error) : throwError(() => error),
      ),
    );
  }

  /** Gives Nest the handler's result, once the message is settled. */
  conclude(result: unknown): unknown {
    if (!isObservable(result)) return this.end(undefined)?.then(() => result) ?? result;
    const end = defer(async () => this.end(undefined)).pipe(ignoreElements());
    let failed = false;
    return result.pipe(
      catchError((error: unknown) => {
        failed = true;
        return this.concludeFailed(error);
      }),
      concatWith(defer(() => (failed ? [] : end))),
      finalize(() => this.consumer.leave(this)),
    );
  }

  /** Rejects with `error`, unless that would have the message delivered again. */
  async concludeFailed(error: unknown): Promise<undefined> {
    await this.end({ error });
    if (this.isEvent && this.consumer.broker.acksOnReturn) return undefined;
    throw error;
  }

  /** Another run of the handler would ack again, or run beside its own redelivery. */
  private isSettledFor(call: Call): boolean {
    if (call.attempts === 0 || !this.settlement || !this.isHandler(call.method)) return false;
    // Once another has acked it, these retries are all that the message has left.
    return this.settlement !== 'acked' || this.wasSettledBy(call);
  }

  private end(reply: Failed | undefined): Promise<void> | undefined {
    const { keepsMessages } = this.consumer;
    let settling: void | Promise<void> = undefined;
    try {
      if (keepsMessages && !this.settlement) settling = this.settleAfter(reply);
    } finally {
      if (!settling) this.consumer.leave(this);
    }
    return settling ? settling.finally(() => this.consumer.leave(this)) : undefined;
  }

  private settleAfter(reply: Failed | undefined): void | Promise<void> {
    const { broker } = this.consumer;
    // Where a return is an ack, a filter that swallows the error has dealt with the message.
    const failed = broker.acksOnReturn && !reply ? undefined : (this.thrown ?? reply);
    if (this.comesAgain) return this.requeue(0, reply);
    if (!failed && !this.settlesItself) return this.settle('acked');
    if (!failed) return void (this.handlers.settleLate = true);
    const asked = broker.asksForRedelivery?.(failed.error) === true;
    // A request's caller has been given the error.
    if (!this.isEvent) return asked ? undefined : this.settle('acked');
    const retried = this.stopped !== undefined || this.scope.flagged;
    const afterMs = REQUEUE_AFTER_MS[retried ? 'retried' : 'untried'];
    const objection = asked ? undefined : this.reasonToGiveUp(failed, retried);
    const subject = broker.describe!(this.context);
    if (objection && broker.deadLetters) return this.setAside(broker.deadLetters, objection, reply);
    if (objection) {
      this.consumer.log.report(`${subject} is given up, as ${objection}.`);
      return this.settle('rejected');
    }
    const fault = `${subject} has failed, and will be delivered again. To set such a message aside, ${broker.advice}.`;
    this.consumer.log.report(fault, undefined, 'requeued');
    return this.requeue(afterMs, reply);
  }

  private reasonToGiveUp(failed: Failed, retried: boolean): string | undefined {
    const { broker } = this.consumer;
    if (hasWritten(this.scope) || this.stopped?.unsafe) return 'it may already have had an effect';
    // An interceptor may have put an error of its own in the place of the method's.
    const { kind } = classifyIn(this.scope, (this.stopped ?? failed).error);
    if (kind === 'permanent' || classify(failed.error).kind === 'permanent')
      return 'its error is permanent';
    // An outage is no fault of the message's, so it waits for that to end.
    if (retried && (kind === 'unknown' || broker.keepsRejected)) return 'its retries have failed';
    const isPoison = kind === 'unknown' && broker.wasDeliveredBefore?.(this.context);
    return isPoison && broker.keepsRejected ? 'it has failed again' : undefined;
  }

  /** A bad deploy makes every message fail for good, so none may be dropped for that. */
  private async setAside(
    place: DeadLetters,
    why: string,
    reply: Failed | undefined,
  ): Promise<void> {
    const { broker, log } = this.consumer;
    const [subject, name] = [broker.describe!(this.context), place.nameFor(this.context)];
    do {
      try {
        await place.add(this.context);
      } catch (fault) {
        const fix = `${subject} waits to be moved to ${name}. Create that, and let this app write to it`;
        log.report(fix, fault, name);
        continue;
      }
      log.report(`${subject} is moved to ${name}, as ${why}.`, undefined, `${name} ${why}`);
      return this.settle('acked');
    } while (await this.pause(MOVE_AGAIN_AFTER_MS));
    return this.requeue(0, reply);
  }

  private async requeue(afterMs: number, reply: Failed | undefined): Promise<void> {
    if (afterMs > 0) await this.pause(afterMs);
    if (!this.settlement) await this.settle('requeued', reply?.error);
  }

  private settle(settlement: Settlement, error?: unknown): void | Promise<void> {
    return this.consumer.broker.settle!(this, this.context, settlement, error);
  }
}
