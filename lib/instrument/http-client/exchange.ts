import { isWrite } from '../../classify/exchange.js';
import { textField } from '../../classify/field.js';
import { headerValues } from '../../classify/headers.js';
import { readResponseSignals, wasTurnedAway } from '../../classify/response-signals.js';
import { LastResponse, nextEvent } from '../../context/last-response.js';
import { duplicateOf } from '../../context/late-writes.js';
import type { OpenResponse } from '../../context/leftovers.js';
import { activeScope, Dependent, leftoversOf } from '../../context/scope.js';
import type { Scope } from '../../context/scope.js';
import type { Abort } from '../../errors/errors.js';
import { beginEffect, beginWrite, type Write } from '../../context/writes.js';
import { headersFor } from '../../wire/sender.js';
import { ignoreErrors } from '../patch.js';
import type { HeaderReader } from './headers.js';

export function isInRetry(scope: Scope | undefined): boolean {
  while (scope?.number === 1) scope = scope.parent;
  return scope !== undefined;
}

/** One request and its response, as its scope sees them. A redirect is an exchange of its own. */
export abstract class Exchange extends Dependent implements OpenResponse {
  /** Whether any of the request may have reached the server. */
  protected abstract readonly sent: boolean;
  private write: Write | undefined = undefined;
  protected response: LastResponse | undefined = undefined;
  private compressed = false;
  private keyed = false;
  private readonly sentAt = nextEvent();
  listedIn: OpenResponse['listedIn'] = undefined;
  /** Read before the request is entered as a write, which ends a caller's deadline for later ones. */
  private readonly deadline: number;

  constructor(readonly scope: Scope) {
    super();
    this.deadline = activeScope(scope)?.deadline ?? Infinity;
  }

  /** The flag and the deadline, if there are any and `target` may have them. */
  protected ownHeaders(target: () => string): Record<string, string> | undefined {
    return headersFor(this.scope, () => [target()], this.deadline);
  }

  /** Ends the request with `reason` and closes its socket, where the client allows that. */
  protected destroy(_reason: unknown): void {}

  release(): void {}

  /** Enters the request as a write if it is one, in place of any earlier entry. */
  logWrite(method: string, header: HeaderReader): void {
    if (/^(?:PUT|DELETE)$/i.test(method)) this.write ??= beginEffect(this.scope);
    if (!isWrite(method)) return;
    this.write?.retract();
    const key = header('idempotency-key');
    this.keyed = key !== undefined;
    this.write = beginWrite(this.scope, key);
  }

  /** After `logWrite`: an error if the request must not be sent, since that would repeat a write. */
  duplicate(target: () => string): Error | undefined {
    return this.write && duplicateOf(this.write, this.scope, target());
  }

  /** Has the request aborted with its scope, until `close`. */
  open(): void {
    const scope = activeScope(this.scope);
    if (scope?.abortable) scope.attach(this);
  }

  /** `first` is false if another request may have come between this one and the response. */
  respond(status: number, headers: unknown, first: boolean): void {
    // Only a failure's headers say anything about trying again.
    const signals =
      status >= 400
        ? readResponseSignals(status, headers)
        : { status, retryAfterMs: undefined, flagged: false, vetoed: false };
    if (first && wasTurnedAway(signals)) this.retract();
    const response = (this.response = new LastResponse(signals, this.sentAt));
    response.keyInUse = status === 409 && this.keyed && isInRetry(this.scope);
    this.compressed = status >= 400 && headerValues(headers, 'content-encoding').length > 0;
    if (this.compressed) response.renew(true);
    activeScope(this.scope)?.observe(response);
    leftoversOf(this.scope)?.list(this);
  }

  fail(error: unknown): void {
    this.close();
    if (this.response) return;
    if (!this.sent) this.retract();
    // A caller that aborts is reacting to what it already knows.
    if (textField(error, 'name') === 'AbortError') return;
    for (let scope = activeScope(this.scope); scope; scope = scope.above) {
      scope.lastResponse = undefined;
    }
  }

  close(): void {
    this.host?.detach(this);
    this.response?.renew(this.compressed);
    this.listedIn?.delete(this);
  }

  abort({ reason }: Abort): void {
    // The call decides whether to retry before the client reports that nothing was sent.
    if (!this.response && !this.sent) this.retract();
    ignoreErrors(() => this.destroy(reason));
  }

  protected retract(): void {
    this.write?.retract();
  }
}
