import { AttemptContext } from '../engine/attempt-context.js';
import { currentScope, storage } from '../engine/scope.js';

export const RetryContext = {
  /** The running attempt or request, or undefined outside any. */
  current(): AttemptContext | undefined {
    const scope = currentScope();
    return scope && new AttemptContext(scope);
  },

  /** Runs `work` free of any deadline, flag or disconnect. */
  detached<T>(work: () => T): T {
    return storage.run(undefined, work);
  },
};
