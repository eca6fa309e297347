// A handler can fail without throwing, by setting a status on the response. But a timeout middleware
// sets one as well, for a handler that goes on to succeed, and that must never free its key.
import { storage, type Scope } from '../../context/scope.js';
import type {
  PlatformResponse,
  ResponseHead,
} from '../../instrument/http-server/platform-response.js';

/** Call it before the handler runs in `scope`. The result gives the failure that the handler set. */
export function watchOwnStatus(
  response: PlatformResponse,
  scope: Scope,
): () => ResponseHead | undefined {
  const statusBefore = response.head.status;
  let sentByHandler = false;
  response.onEnd(() => {
    for (let each = storage.getStore(); each; each = each.parent) sentByHandler ||= each === scope;
  });
  return () => {
    const { head } = response;
    const isOwn = head.status !== statusBefore && (sentByHandler || !response.hasBegun());
    return isOwn && head.status >= 400 ? head : undefined;
  };
}
