import type { ResponseSignals } from '../../classify/response-signals.js';
import { LastResponse } from '../../context/last-response.js';
import { refusalIn } from '../../context/refusal.js';
import { activeScope, Dependent, type Scope } from '../../context/scope.js';
import type { Abort } from '../../errors/errors.js';
import { NO_REPLY } from '../../context/writes/shown-write.js';
import { beginWrite, type Write } from '../../context/writes/write.js';

/** The reply still counts if the sender then throws an error of its own in its place. */
export function noteReply(sender: Scope, reply: ResponseSignals): void {
  activeScope(sender)?.observe(new LastResponse(reply));
}

/** An RPC does not say whether it writes, so it counts as a write for as long as it has no answer. */
export abstract class OutgoingRpc extends Dependent {
  private write: Write | undefined = undefined;
  private key: string | undefined = undefined;
  private wasSent = false;

  constructor(protected readonly sender: Scope) {
    super();
  }

  /** Puts the RPC under its scope, and tells why it may not be sent, if it may not. */
  protected join(): Abort | undefined {
    const scope = activeScope(this.sender);
    if (scope?.abortable && !scope.aborted) scope.attach(this);
    return refusalIn(this.sender, true);
  }

  protected leave(): void {
    this.host?.detach(this);
  }

  protected sent(idempotencyKey?: string): void {
    this.wasSent = true;
    this.key = idempotencyKey;
    this.write = beginWrite(this.sender, 'rpc', idempotencyKey);
  }

  /** When the RPC will be cut short once it is sent. As a write, it may lift a caller's deadline. */
  protected get cutAt(): number {
    const write = beginWrite(this.sender, 'rpc');
    const cutAt = activeScope(this.sender)?.cutsAt ?? Infinity;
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
      this.write ??= beginWrite(this.sender, 'rpc', this.key);
      this.write.leaveToFlag();
    } else {
      this.hadNoEffect();
    }
    noteReply(this.sender, reply);
  }

  protected neverSent(): void {
    this.wasSent = false;
    this.hadNoEffect();
  }

  /** The outcome will never be known, even if a stream had begun to answer. */
  protected cutOff(): void {
    if (this.wasSent) this.write ??= beginWrite(this.sender, 'rpc', this.key);
  }

  protected failedWithoutReply(unsent: boolean): void {
    if (unsent) this.neverSent();
    else this.cutOff();
    noteReply(this.sender, NO_REPLY);
  }
}
