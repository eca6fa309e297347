import { Controller, Param, Post } from '@nestjs/common';
import { Idempotent } from 'nestjs-retryable/idempotency';

@Controller('orders')
export class OrdersController {
  /** One entry each time that an order is marked paid, so a duplicate would show. */
  readonly paid: string[] = [];

  @Post(':id/paid')
  @Idempotent()
  markPaid(@Param('id') id: string): { id: string; paid: true } {
    this.paid.push(id);
    return { id, paid: true };
  }
}
