import assert from 'node:assert/strict';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { Client, credentials, Server, ServerCredentials } from '@grpc/grpc-js';
import { RetryService } from 'nestjs-retryable';
import { start } from './app.mjs';

const PATH = '/shop.Cards/Charge';
const asIs = (bytes) => bytes;

void test('a gRPC call that was never answered is not sent again', async (t) => {
  let charges = 0;
  const server = new Server();
  const charge = (_, answer) => ++charges === 3 && answer(null, Buffer.from('paid'));
  server.register(PATH, charge, asIs, asIs, 'unary');
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind('127.0.0.1:0', ServerCredentials.createInsecure());
  server.start();
  const client = new Client(`127.0.0.1:${port}`, credentials.createInsecure());
  t.after(() => {
    client.close();
    server.forceShutdown();
  });

  const retry = (await start(t)).get(RetryService);
  const send = promisify(client.makeUnaryRequest.bind(client));
  const call = () => send(PATH, asIs, asIs, Buffer.from('tea'));
  const options = { backoff: 1, attemptTimeout: '1s' };
  await promisify(client.waitForReady.bind(client))(Date.now() + 20_000);
  await assert.rejects(retry.execute(call, options));
  assert.equal(charges, 1);
  assert.equal(String(await retry.execute(call, { ...options, idempotent: true })), 'paid');
});
