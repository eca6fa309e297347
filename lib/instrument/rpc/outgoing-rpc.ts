import type { ResponseSignals } from '../../classify/response-signals.js';
import { LastResponse } from '../../context/last-response.js';
import { activeScope, Dependent, type Abort, type Scope } from '../../context/scope.js';
import { beginWrite, NO_REPLY, type Write } from '../../context/writes.js';
import { harmlessly } from '../patch.js';
import { headersFor } from '../../wire/sender.js';

/** An RPC does not say whether it writes, so it counts as a write for as long as it has no answer. */
export abstract class OutgoingRpc extends Dependent {
  private write: Write | undefined = undefined;
  private key: string | undefined = undefined;
  private wasSent = false;

  constructor(protected readonly origin: Scope) {
    super();
  }

  /** Puts the RPC under its scope, and tells whether that has already been aborted. */
  protected join(): Abort | undefined {
    const scope = activeScope(this.origin);
    if (scope?.abortable && !scope.aborted) scope.attach(this);
    return scope?.aborted;
  }

  protected leave(): void {
    this.host?.detach(this);
  }

  protected headersFor(hosts: () => string[]): Record<string, string> | undefined {
    return headersFor(this.origin, () => harmlessly(hosts));
  }

  protected sent(idempotencyKey?: string): void {
    this.wasSent = true;
    this.key = idempotencyKey;
    this.write = beginWrite(this.origin, idempotencyKey);
  }

  /** When the RPC will be cut short once it is sent. As a write, it may lift a caller's deadline. */
  protected get cutAt(): number {
    const write = beginWrite(this.origin);
    const cutAt = activeScope(this.origin)?.cutsAt ?? Infinity;
    write.retract();
    return cutAt;
  }

  protected answered(): void {
    this.write?.allowRepeat();
    this.write = undefined;
  }

  private hadNoEffect(): void {
    this.write?.retract();
    this.write = undefined;
  }

  protected answeredWithError(reply: ResponseSignals): void {
    if (reply.flagged) {
      // The flag may stand for a write, and is all that keeps that from being repeated.
      this.write ??= beginWrite(this.origin, this.key);
      this.write.leaveToFlag();
    } else {
      this.hadNoEffect();
    }
    activeScope(this.origin)?.observe(new LastResponse(reply));
  }

  protected neverSent(): void {
    this.wasSent = false;
    this.hadNoEffect();
  }

  /** The outcome will never be known, even if a stream had begun to answer. */
  protected cutOff(): void {
    if (this.wasSent) this.write ??= beginWrite(this.origin, this.key);
  }

  protected failedWithoutReply(unsent: boolean): void {
    if (unsent) this.neverSent();
    else this.cutOff();
    activeScope(this.origin)?.observe(new LastResponse(NO_REPLY));
  }
}
