import { strict as assert } from 'node:assert';
import { test } from 'node:test';
import {
  Controller,
  Get,
  NotFoundException,
  Param,
  ServiceUnavailableException,
} from '@nestjs/common';
import { AppModule, Catalog } from './readme.js';
import { serve } from './serve.js';

void test("the README's first example retries a 503, and not a 404", async (t) => {
  const asked: string[] = [];
  @Controller('prices')
  class Prices {
    @Get(':sku')
    price(@Param('sku') sku: string) {
      if (asked.push(sku) === 1) throw new ServiceUnavailableException();
      if (sku !== 'tea') throw new NotFoundException();
      return { sku, cents: 250 };
    }
  }
  process.env.PRICES_URL = (await serve(t, { controllers: [Prices] })).url;
  const catalog = (await serve(t, { imports: [AppModule] })).app.get(Catalog);

  assert.deepEqual(await catalog.price('tea'), { sku: 'tea', cents: 250 });
  await assert.rejects(catalog.price('gone'));
  assert.deepEqual(asked, ['tea', 'tea', 'gone']);
});
