import { Injectable } from '@nestjs/common';
import { Retryable, RetryContext } from 'nestjs-retryable';

@Injectable()
export class Stock {
  private readonly urls: Record<string, string | undefined> = {
    'stock-eu': process.env.STOCK_EU_URL,
    'stock-us': process.env.STOCK_US_URL,
  };

  @Retryable({ dependency: ['stock-eu', 'stock-us'], attemptTimeout: '2s', circuitBreaker: true })
  async find(sku: string): Promise<unknown> {
    const url = this.urls[RetryContext.current()!.dependency!];
    const response = await fetch(`${url}/items/${encodeURIComponent(sku)}`);
    if (!response.ok) throw new Error('No stock level');
    return response.json();
  }
}
