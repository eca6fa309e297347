import { Catch, HttpException, type ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { RetryError } from '../errors/errors.js';

/**
 * Answers the library's errors as Nest would, without the stack trace that Nest logs for each: an
 * outage refuses thousands of requests, and the event log has already said so. Any filter of the
 * app's own that matches goes first.
 */
@Catch(RetryError)
export class RetryErrorFilter extends BaseExceptionFilter {
  /** Returning nothing leaves other transports to their own handling. */
  override catch(error: RetryError, host: ArgumentsHost): void {
    if (host.getType() !== 'http') return;
    const { statusCode, message } = error;
    try {
      super.catch(new HttpException({ statusCode, message }, statusCode), host);
    } catch {
      // There was no response: Nest also says 'http' of other packages' handlers.
      throw error;
    }
  }
}
