import { isWrite } from '../../classify/exchange.js';
import { textField } from '../../classify/field.js';
import { readResponseSignals, wasTurnedAway } from '../../classify/response-signals.js';
import { duplicateOf } from '../../engine/late-writes.js';
import { binding, Dependent, type Abortion, type Scope } from '../../engine/scope.js';
import { beginWrite, type Write } from '../../engine/writes.js';
import { DeadlineExceededError } from '../../errors/errors.js';
import { now } from '../../time/clock.js';
import type { HeaderReader } from './header-reader.js';
import { harmlessly } from './patch.js';

/** Why no request may start in a scope, if none may. */
export function refusalIn(sender: Scope): Abortion | undefined {
  const scope = binding(sender);
  if (!scope?.abortable) return undefined;
  if (scope.abortion || now() < scope.deadline) return scope.abortion;
  return { cause: 'deadline', reason: new DeadlineExceededError() };
}

/** One request and its response, as its scope sees them. A redirect is an exchange of its own. */
export abstract class Exchange extends Dependent {
  /** Whether any of the request may have reached the server. */
  protected abstract readonly sent: boolean;
  private write: Write | undefined = undefined;
  private responded = false;

  constructor(readonly scope: Scope) {
    super();
  }

  /** Ends the request with `reason`, and closes its socket. */
  protected abstract sever(reason: unknown): void;

  /** Enters the request as a write if it is one, in place of any earlier entry. */
  describe(method: string, header: HeaderReader): void {
    if (!isWrite(method)) return;
    this.write?.retract();
    this.write = beginWrite(this.scope, header('idempotency-key'));
  }

  /** After `describe`: an error if the request must not be sent, since that would repeat a write. */
  duplicate(target: () => string): Error | undefined {
    return this.write && duplicateOf(this.write, this.scope, target());
  }

  /** Has the request aborted with its scope, until `close`. */
  open(): void {
    const scope = binding(this.scope);
    if (scope?.abortable) scope.attach(this);
  }

  /** `first` is false if another request may have come between this one and the response. */
  respond(status: number, headers: unknown, first: boolean): void {
    this.responded = true;
    // Only a failure's headers say anything about trying again.
    const signals =
      status >= 400
        ? readResponseSignals(status, headers)
        : { status, retryAfterMs: undefined, flagged: false, vetoed: false };
    if (first && wasTurnedAway(signals)) this.retract();
    binding(this.scope)?.observe(signals);
  }

  fail(error: unknown): void {
    this.close();
    if (this.responded) return;
    if (!this.sent) this.retract();
    // A caller that aborts is reacting to what it already knows.
    if (textField(error, 'name') === 'AbortError') return;
    for (let scope = binding(this.scope); scope; scope = scope.above) {
      scope.lastResponse = undefined;
    }
  }

  close(): void {
    this.host?.detach(this);
  }

  abort({ reason }: Abortion): void {
    // The decision to retry follows at once, before the client reports anything.
    if (!this.responded && !this.sent) this.retract();
    harmlessly(() => this.sever(reason));
  }

  protected retract(): void {
    this.write?.retract();
  }
}
