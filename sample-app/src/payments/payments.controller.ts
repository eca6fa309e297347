import { Controller, Get, HttpCode, HttpStatus, Param, Post } from '@nestjs/common';
import { DeferredRetryService, type DeferredCounts } from 'nestjs-retryable/deferred';
import { OrderNotifier } from './order-notifier.js';

@Controller()
export class PaymentsController {
  constructor(
    private readonly notifier: OrderNotifier,
    private readonly deferred: DeferredRetryService,
  ) {}

  @Post('payments/:orderId')
  @HttpCode(HttpStatus.ACCEPTED)
  async pay(@Param('orderId') orderId: string): Promise<void> {
    await this.notifier.notifyPaid(orderId);
  }

  @Get('notifications')
  notifications(): Promise<DeferredCounts> {
    return this.deferred.counts();
  }
}
