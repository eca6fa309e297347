import { createRequire } from 'node:module';
import { Catch } from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import { BaseRpcExceptionFilter, NatsRecord } from '@nestjs/microservices';
import { isTransient } from 'nestjs-retryable';
import { firstValueFrom, throwError } from 'rxjs';
import { brokerContract, generalContracts, type Records } from './broker-contract.js';
import { nats } from './broker-wires.js';
import { caller, failureOf, NEST, never, serve } from './services.js';

// Nest 12 has moved to NATS's newer package.
const { headers: newHeaders } = createRequire(import.meta.url)(
  NEST < 12 ? `../../older-nest/${NEST}/node_modules/nats` : '@nats-io/transport-node',
);

const plain = (headers: any) =>
  Object.fromEntries(headers.keys().map((name: string) => [name, headers.get(name)]));

const records: Records = {
  make(data, own) {
    const headers = newHeaders();
    for (const [name, value] of Object.entries(own)) headers.set(name, value);
    return new NatsRecord(data, headers);
  },
  within: (record) => plain(record.headers),
  received: (context) => plain(context.getHeaders()),
};

generalContracts(nats);
brokerContract(nats, records, NEST === 10);

it('retries a request that has no responders', async () => {
  const call = nats.connect(await nats.newPort());
  const { retry, metrics } = await caller();
  await failureOf(
    retry.execute(() => firstValueFrom(call()), { name: 'call', retryOn: [isTransient] }),
  );
  expect(metrics.get('call')).toMatchObject({ attempts: 3, stopped: { exhausted: 1 } });
});

it("leaves our errors to a subclass of Nest's filter that has its own answer to unknown ones", async () => {
  const answer = { status: 'error', message: 'Sorry' };
  @Catch()
  class Apologising extends BaseRpcExceptionFilter {
    override handleUnknownError() {
      return throwError(() => answer);
    }
  }
  const metadata = { providers: [{ provide: APP_FILTER, useClass: Apologising }] };
  const service = await serve(nats, () => service.retry.execute(never, { totalTimeout: 5 }), {
    metadata,
  });
  expect(await failureOf(firstValueFrom(service.call()))).toEqual({
    status: 'error',
    message: 'Sorry',
  });
});
