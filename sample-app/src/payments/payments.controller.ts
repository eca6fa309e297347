import { Controller, Get, HttpCode, HttpStatus, Param, Post, Query } from '@nestjs/common';
import { DeferredRetryService, type DeferredCounts } from 'nestjs-retryable/deferred';
import { PaymentsService } from './payments.service.js';

@Controller()
export class PaymentsController {
  constructor(
    private readonly payments: PaymentsService,
    private readonly deferred: DeferredRetryService,
  ) {}

  @Post('payments/:orderId')
  @HttpCode(HttpStatus.ACCEPTED)
  pay(@Param('orderId') orderId: string, @Query('card') card?: string): Promise<void> {
    return this.payments.take(orderId, card);
  }

  @Get('payments')
  paidOrders(): Promise<string[]> {
    return this.payments.paidOrders();
  }

  @Get('notifications')
  notifications(): Promise<DeferredCounts> {
    return this.deferred.counts();
  }
}
