import { HttpService } from '@nestjs/axios';
import { Injectable } from '@nestjs/common';
import { Backoff, RetryContext } from 'nestjs-retryable';
import { Deferred } from 'nestjs-retryable/deferred';
import { lastValueFrom } from 'rxjs';

@Injectable()
export class OrderNotifier {
  constructor(private readonly http: HttpService) {}

  /** Resolves once the job is stored. The default backoff grows to an hour, too long to watch. */
  @Deferred({ maxAttempts: 100, backoff: Backoff.exponential('500ms', { max: '1s' }) })
  async notifyPaid(orderId: string): Promise<void> {
    // The key is the same on every attempt, also after a restart.
    const headers = { 'Idempotency-Key': RetryContext.current()!.idempotencyKey };
    const path = `/orders/${encodeURIComponent(orderId)}/paid`;
    await lastValueFrom(this.http.post(path, {}, { headers }));
  }
}
