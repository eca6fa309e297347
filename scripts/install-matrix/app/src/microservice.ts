import { strict as assert } from 'node:assert';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { test } from 'node:test';
import { Controller } from '@nestjs/common';
import { ClientTCP, MessagePattern, Transport } from '@nestjs/microservices';
import { RetryModule, RetryService } from 'nestjs-retryable';
import { firstValueFrom, NEVER } from 'rxjs';
import { serve } from './serve.js';

/** Nest's TCP server takes port 0 to mean its default. */
async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}

void test('a message that was never answered is not sent again', async (t) => {
  let charges = 0;
  @Controller()
  class Cards {
    @MessagePattern('charge')
    charge() {
      return ++charges === 3 ? 'paid' : NEVER;
    }
  }
  const { app } = await serve(t, { imports: [RetryModule.forRoot()], controllers: [Cards] });
  const options = { host: '127.0.0.1', port: await freePort() };
  await app.connectMicroservice({ transport: Transport.TCP, options }).listen();
  const client = new ClientTCP(options);
  const retry = app.get(RetryService);
  const call = () => firstValueFrom(client.send('charge', {}));
  const policy = { backoff: 1, attemptTimeout: 1000 };
  try {
    await client.connect();
    await assert.rejects(retry.execute(call, policy));
    assert.equal(charges, 1);
    assert.equal(await retry.execute(call, { ...policy, idempotent: true }), 'paid');
  } finally {
    client.close();
  }
});
