import { isWrite, keyAmong } from '../../classify/exchange.js';
import { field, textField } from '../../classify/field.js';
import { headerValues } from '../../classify/headers.js';
import { readResponseSignals, wasTurnedAway } from '../../classify/response-signals.js';
import { LastResponse, nextEvent } from '../../context/last-response.js';
import { duplicateOf, newKeyIn } from '../../context/writes/late-writes.js';
import type { OpenResponse } from '../../context/leftovers.js';
import { activeScope, Dependent, leftoversOf } from '../../context/scope.js';
import type { Scope } from '../../context/scope.js';
import type { Abort } from '../../errors/errors.js';
import { Resends } from '../../context/resends.js';
import { noteNoWrite, WatchedWrite } from '../../context/writes/watched-write.js';
import { Write } from '../../context/writes/write.js';
import { headersFor } from '../../wire/sender.js';
import { ignoreErrors } from '../patch.js';
import type { HeaderReader } from './headers.js';

export function isInRetry(scope: Scope | undefined): boolean {
  while (scope?.number === 1) scope = scope.parent;
  return scope !== undefined;
}

/** Ties a response to its write, and so its headers, which are all that the errors of some SDKs keep. */
export function carry<T>(write: WatchedWrite | undefined, response: T): T {
  write?.ledTo(response);
  if (write?.outcome === 'failed') write.ledTo(field(response, 'headers'));
  return response;
}

/** One request and its response, as its scope sees them. A redirect is an exchange of its own. */
export abstract class Exchange extends Dependent implements OpenResponse {
  /** Whether any of the request may have reached the server. */
  protected abstract readonly sent: boolean;
  /** The whole URL. */
  protected abstract readonly url: string;
  write: WatchedWrite | undefined = undefined;
  private effect: Write | undefined = undefined;
  protected method = 'GET';
  /** How often its attempt has sent this same request, which has failed each time before. */
  private tryNumber = 1;
  protected response: LastResponse | undefined = undefined;
  private compressed = false;
  private readonly sentAt = nextEvent();
  listedIn: OpenResponse['listedIn'] = undefined;
  /**
   * Read before the request is entered as a write, which ends a caller's deadline for later ones. Time in
   * a pool's queue is not taken off what is sent, but the request is still aborted on time.
   */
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

  /** Counts the request, as a write if it is one. Called again, it takes in a key that has been set since. */
  logWrite(method: string, header: HeaderReader): void {
    const { scope } = this;
    this.method = method;
    this.tryNumber = this.resends(false)?.tryNumber(() => this.identity) ?? 1;
    if (/^(?:PUT|DELETE)$/i.test(method)) this.effect ??= Write.harmless(scope);
    if (!isWrite(method)) return;
    const key = keyAmong(header);
    const isSafe = scope.runtime.safeToRepeat.hasUrl(() => this.url);
    if (this.write && this.write.key === key && !isSafe) return;
    this.write?.withdraw();
    this.write = isSafe ? undefined : new WatchedWrite(scope, 'http', key);
  }

  /** After `logWrite`: an error if the request must not be sent, since that would repeat a write. */
  duplicate(): Error | undefined {
    const { write, scope } = this;
    if (!write) return undefined;
    // The query may hold a time or a signature, which differs for each attempt.
    const [target] = this.url.split('?', 1);
    return newKeyIn(write, scope, target) ?? duplicateOf(write, scope, target);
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
    response.keyInUse = status === 409 && this.write?.key !== undefined && isInRetry(this.scope);
    this.write?.answered(response);
    if (response.retryable) this.noteFailure();
    else if (this.tryNumber > 1) this.resends(true)?.answered(this.identity);
    this.compressed = status >= 400 && headerValues(headers, 'content-encoding').length > 0;
    if (this.compressed) response.renew(true);
    activeScope(this.scope)?.observe(response);
    leftoversOf(this.scope)?.list(this);
  }

  fail(error: unknown): void {
    if (!this.response && !this.sent) this.retract();
    if (this.write) this.write.failed(error);
    else noteNoWrite(error);
    this.close();
    if (this.response) return;
    this.noteFailure();
    // A caller that aborts is reacting to what it already knows.
    if (textField(error, 'name') === 'AbortError') return;
    for (let scope = activeScope(this.scope); scope; scope = scope.above) {
      scope.lastResponse = undefined;
    }
  }

  close(): void {
    this.host?.detach(this);
    this.write?.done();
    this.response?.renew(this.compressed);
    this.listedIn?.delete(this);
  }

  abort({ reason }: Abort): void {
    // The call decides whether to retry before the client reports that nothing was sent.
    if (!this.response && !this.sent) this.retract();
    this.write?.failed();
    ignoreErrors(() => this.noteFailure());
    ignoreErrors(() => this.destroy(reason));
  }

  protected retract(): void {
    (this.write ?? this.effect)?.retract();
  }

  private noteFailure(): void {
    this.resends(true)?.failed(this.identity, this.tryNumber);
    const left = this.scope.ended ? undefined : leftoversOf(this.scope);
    if (left) left.failedUrl = this.url;
  }

  private get identity(): string {
    return `${this.method} ${this.url}`;
  }

  /** Those of the running attempt. */
  private resends(create: boolean): Resends | undefined {
    const left = this.scope.ended || this.scope.aborted ? undefined : leftoversOf(this.scope);
    return left && (create ? (left.resends ??= new Resends()) : left.resends);
  }
}
