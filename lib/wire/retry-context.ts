import { field, numberField } from '../classify/field.js';
import { readResponseSignals } from '../classify/response-signals.js';
import { AttemptContext } from '../context/attempt-context.js';
import { runDetached } from '../context/detached.js';
import { LastResponse } from '../context/last-response.js';
import { currentScope, storage } from '../context/scope.js';
import { beginWrite } from '../context/writes/write.js';
import { settingsOf } from './options.js';
import { outgoingHeaders } from './request-headers.js';
import { sendsTo } from './trust.js';

export const RetryContext = {
  /** The running attempt or request, or undefined outside any. */
  current(): AttemptContext | undefined {
    const scope = currentScope();
    return scope && new AttemptContext(scope);
  },

  /**
   * The flag and the deadline, for a request that is sent now by a client that is not instrumented.
   * Given the request's URL or host, it is empty unless `sendTo` allows that.
   */
  headers(target?: URL | string): Record<string, string> {
    const scope = currentScope();
    if (!scope || (target !== undefined && !sendsTo(settingsOf(scope.runtime), target))) return {};
    return outgoingHeaders(scope);
  },

  /**
   * Takes in the answer to such a request: a response, or its headers and status. Headers with no
   * status are taken for those of a failure.
   */
  observe(responseOrHeaders: unknown, status?: number): void {
    const nested = field(responseOrHeaders, 'headers');
    const headers = typeof nested === 'object' ? nested : responseOrHeaders;
    const known =
      status ??
      numberField(responseOrHeaders, 'statusCode') ??
      numberField(responseOrHeaders, 'status') ??
      numberField(headers, ':status');
    currentScope()?.observe(new LastResponse(readResponseSignals(known, headers)));
  },

  /** Counts as a write that no instrument sees, such as to a file: nothing around it is repeated. */
  markWrite(): void {
    beginWrite(storage.getStore(), 'marked');
  },

  /** Runs `work` free of any deadline, flag or disconnect. Its writes hold back no retry. */
  detached<T>(work: () => T): T {
    return runDetached(work);
  },
};
