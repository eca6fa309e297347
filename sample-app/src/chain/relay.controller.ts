import { Controller, Get } from '@nestjs/common';
import { RetryMetricsService, type MetricsSnapshot } from 'nestjs-retryable';
import { NextServiceClient } from './next-service.client.js';

@Controller()
export class RelayController {
  constructor(
    private readonly next: NextServiceClient,
    private readonly retryMetrics: RetryMetricsService,
  ) {}

  @Get('stock')
  stock(): Promise<unknown> {
    return this.next.stock();
  }

  @Get('metrics')
  metrics(): MetricsSnapshot {
    return this.retryMetrics.snapshot();
  }
}
