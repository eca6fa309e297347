import { brand } from '../errors/brand.js';
import { RetryError } from '../errors/errors.js';

/** The queue's backend did not confirm a command. `cause` says why. HTTP 503. */
export class DeferredQueueError extends RetryError {
  constructor(
    /** If true, the command may have taken effect, or may yet: a job may run all the same. */
    readonly mayHaveLanded: boolean,
    override readonly cause: unknown,
  ) {
    const outcome = mayHaveLanded ? 'it may have landed' : 'nothing was stored';
    super('DeferredQueueError', `The queue did not confirm the request, and ${outcome}`, 503);
  }
}

brand(DeferredQueueError, 'DeferredQueueError');
