import { Catch, HttpException, Logger, type ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { RefusalError, RetryError } from '../errors/errors.js';
import { now } from '../time/clock.js';

const LOG_EVERY_MS = 10_000;

/**
 * Answers the library's errors as Nest would, without the stack trace that Nest logs for each: an
 * outage refuses thousands of requests. Any filter of the app's own that matches goes first.
 */
@Catch(RetryError)
export class RetryErrorFilter extends BaseExceptionFilter {
  private readonly logger = new Logger('Retryable');
  private readonly logged = new Map<string, { at: number; since: number }>();

  /** Returning nothing leaves other transports to their own handling. */
  override catch(error: RetryError, host: ArgumentsHost): void {
    if (host.getType() !== 'http') return;
    const { statusCode, message } = error;
    this.log(error);
    super.catch(new HttpException({ statusCode, message }, statusCode), host);
  }

  private log(error: RetryError): void {
    const last = this.logged.get(error.name);
    if (last && now() - last.at < LOG_EVERY_MS) return void last.since++;
    this.logged.set(error.name, { at: now(), since: 0 });
    const subject = error instanceof RefusalError ? ` for ${JSON.stringify(error.dependency)}` : '';
    const others = last?.since ? ` (${last.since} more since the last such line)` : '';
    this.logger.warn(`Answered ${error.statusCode}: ${error.name}${subject}${others}`);
  }
}
