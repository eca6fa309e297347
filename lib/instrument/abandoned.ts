import type { RequestScope } from '../context/request-scope.js';

const REVIEW_MS = 60_000;

/**
 * Ends the scope of a request whose caller has gone, should its handler never answer. It stays only
 * while its deadline has work to cut short, since a caller can name any deadline. The returned
 * function ends it at once.
 */
export function endEventually(scope: RequestScope): () => void {
  const finish = (): void => {
    clearInterval(reviews);
    scope.end();
  };
  const reviews = setInterval(() => {
    if (scope.deadline === Infinity || !scope.busy) finish();
  }, REVIEW_MS).unref();
  return finish;
}
