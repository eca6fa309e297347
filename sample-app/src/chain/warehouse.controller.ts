import { Controller, Get, Post, ServiceUnavailableException } from '@nestjs/common';

export type Health = 'up' | 'down' | 'hanging';

/** The last service of the chain, which can be broken at will. */
@Controller()
export class WarehouseController {
  health: Health = 'up';

  @Get('stock')
  async stock(): Promise<{ inStock: number }> {
    if (this.health === 'down') throw new ServiceUnavailableException();
    if (this.health === 'hanging') await new Promise(() => {});
    return { inStock: 42 };
  }

  @Post('break')
  break(): Health {
    return (this.health = 'down');
  }

  @Post('hang')
  hang(): Health {
    return (this.health = 'hanging');
  }

  @Post('mend')
  mend(): Health {
    return (this.health = 'up');
  }
}
