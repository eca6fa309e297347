import { HttpException, Inject, Injectable } from '@nestjs/common';
import { Backoff, Retryable } from 'nestjs-retryable';

export const NEXT_URL = Symbol('NEXT_URL');

/** Plain `fetch` is enough: RetryModule adds the flag and the deadline, and reads the response. */
@Injectable()
export class NextServiceClient {
  constructor(@Inject(NEXT_URL) private readonly url: string) {}

  @Retryable()
  stock(): Promise<unknown> {
    return this.fetchStock();
  }

  /** For a background job, which would rather wait than fail. */
  @Retryable({ maxAttempts: Infinity, backoff: Backoff.exponential('100ms', { max: '500ms' }) })
  stockWheneverReady(): Promise<unknown> {
    return this.fetchStock();
  }

  private async fetchStock(): Promise<unknown> {
    const response = await fetch(`${this.url}/stock`);
    const body: unknown = await response.json();
    if (!response.ok) throw new HttpException('The next service failed', response.status);
    return body;
  }
}
