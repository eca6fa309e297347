import { field, numberField, textField } from '../../classify/field.js';
import { neverConnected } from '../../classify/unsent.js';
import type { Scope } from '../../context/scope.js';
import { carry, Exchange } from '../http-client/exchange.js';
import { headerReader } from '../http-client/headers.js';
import { ignoreErrors } from '../patch.js';

const pending = new WeakMap<Scope, Set<UnseenFetch>>();

/**
 * A fetch that has not reached a dispatcher of ours: a mock answers it, a wrapper delays it, or its
 * Request has a dispatcher that we do not know. It is judged by its outcome, unless it turns up after all.
 */
export class UnseenFetch extends Exchange {
  protected sent = true;

  constructor(
    scope: Scope,
    protected override method: string,
    readonly origin: string,
    protected readonly url: string,
  ) {
    super(scope);
  }

  /** A dispatcher has been given such a request, and takes it over. */
  static handOver(scope: Scope, method: string, origin: unknown): void {
    const unseen = pending.get(scope);
    if (!unseen) return;
    for (const each of unseen) {
      if (each.method !== method.toUpperCase() || each.origin !== origin) continue;
      unseen.delete(each);
      each.write?.withdraw();
      return each.retract();
    }
  }

  follow(outcome: Promise<Response>, headers: unknown, signal: unknown): Promise<Response> {
    const unseen = pending.get(this.scope) ?? new Set();
    pending.set(this.scope, unseen.add(this));
    this.logWrite(this.method, headerReader(headers));
    return outcome.then(
      (response) => {
        if (unseen.delete(this)) ignoreErrors(() => this.read(response));
        return response;
      },
      (error: unknown) => {
        // The error of undici does not show whether a redirect came first.
        const hidesRedirects = textField(error, 'message') === 'fetch failed';
        this.sent = hidesRedirects || field(signal, 'aborted') === true || !neverConnected(error);
        if (unseen.delete(this)) this.fail(error);
        throw error;
      },
    );
  }

  private read(response: Response): void {
    const status = numberField(response, 'status');
    if (status !== undefined) this.respond(status, response.headers, !response.redirected);
    carry(this.write, response);
    this.close();
  }
}
