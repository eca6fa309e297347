// A handler can fail without throwing, by setting a status on the response. But a timeout middleware
// sets one as well, for a handler that goes on to succeed, and that must never free its key.
import { storage, type Scope } from '../../context/scope.js';
import type { Outlet } from '../../instrument/http-server/outlet.js';

/** A response that is no success, in the shape of a client's error. */
export interface FailedResponse {
  status: number;
  headers: unknown;
}

/** Call it before the handler runs in `scope`. The result gives the failure that the handler set. */
export function watchOwnStatus(outlet: Outlet, scope: Scope): () => FailedResponse | undefined {
  const { head } = outlet;
  const statusBefore = head.statusCode;
  let sentByHandler = false;
  outlet.raw.once('prefinish', () => {
    for (let each = storage.getStore(); each; each = each.parent) sentByHandler ||= each === scope;
  });
  return () => {
    const status = head.statusCode;
    const isOwn = status !== statusBefore && (sentByHandler || !outlet.hasBegun());
    return isOwn && status >= 400 ? { status, headers: head.getHeaders() } : undefined;
  };
}
