import timers from 'node:timers';
import { statusKind } from '../classify/exchange.js';
import { isObject } from '../classify/field.js';
import type { ResponseSignals } from '../classify/response-signals.js';

// `if (!res.ok) throw new Error()` says nothing of its cause, so we guess that it is the response.
// But a method may also handle a 404, do other work, and fail in that. So the guess holds only for
// an error that is thrown straight after the response, or its body, has arrived.

/** Clients inflate a compressed body on another thread, and hand it over some turns later. */
const INFLATING_MS = 100;

const loop = { turn: 0, turning: false, events: 0 };

/** Numbers the sending of a request, to tell later whether it overlapped another. */
export function nextEvent(): number {
  return ++loop.events;
}

/** The latest response that a scope has had. */
export class LastResponse {
  /** It is a 409 to a repeated `Idempotency-Key`: the first request is still running. */
  keyInUse = false;
  readonly receivedAt = nextEvent();
  /** The sibling whose failure speaks in this one's place. */
  private outrankedBy: LastResponse | undefined = undefined;
  private turn = -1;
  private inflating = false;
  /** An enclosing call may get the error much later, as from behind an idempotency record. */
  private explained: WeakRef<object> | undefined = undefined;

  constructor(
    readonly signals: ResponseSignals,
    private readonly sentAt: number = Infinity,
  ) {
    this.renew();
  }

  /** A response without a status is an RPC's, which is observed only when it has failed. */
  get failed(): boolean {
    return this.signals.status === undefined || this.signals.status >= 400;
  }

  get retryable(): boolean {
    const { status, retryAfterMs } = this.signals;
    return status !== undefined && this.failed && statusKind(status, retryAfterMs) === 'transient';
  }

  /** Whether no other work can have come between this response and `error`, when first thrown. */
  explains(error: unknown): boolean {
    const justArrived = this.inflating || this.turn === loop.turn;
    if (justArrived && isObject(error)) this.explained = new WeakRef(error);
    return justArrived || (this.explained !== undefined && this.explained.deref() === error);
  }

  /** Its body has ended. */
  renew(compressed: boolean = false): void {
    this.outrankedBy?.renew(compressed);
    if (!this.failed) return;
    this.turn = loop.turn;
    // Not the global timers: a test's fake ones should neither count these nor hold them up.
    if (!loop.turning) timers.setImmediate(endTurn);
    loop.turning = true;
    if (!compressed) return;
    this.inflating = true;
    timers
      .setTimeout(() => timers.setImmediate(() => (this.inflating = false)), INFLATING_MS)
      .unref();
  }

  /** Of requests that ran side by side, a 503 speaks for the error rather than a sibling's 404. */
  after(earlier: LastResponse | undefined): LastResponse {
    if (!earlier?.retryable || this.retryable || this.sentAt > earlier.receivedAt) return this;
    this.outrankedBy = earlier;
    earlier.renew();
    return earlier;
  }
}

function endTurn(): void {
  loop.turn++;
  loop.turning = false;
}
