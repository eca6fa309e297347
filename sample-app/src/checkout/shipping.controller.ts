import { Controller, Get, ServiceUnavailableException } from '@nestjs/common';

/** A flaky service, which answers only when its failures are used up. */
@Controller()
export class ShippingController {
  failuresLeft = 0;

  @Get('delivery-date')
  deliveryDate(): { inDays: number } {
    if (this.failuresLeft-- > 0) throw new ServiceUnavailableException();
    return { inDays: 2 };
  }
}
