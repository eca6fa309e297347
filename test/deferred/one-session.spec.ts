import { joinTransaction } from 'nestjs-retryable/transaction';
import pg from 'pg';
import { startPglite } from '../support/pglite-server.js';
import type { TestServer } from '../support/server-process.js';
import { startApp } from './queue-app.js';

let server: TestServer;
beforeAll(async () => {
  server = await startPglite();
}, 120_000);
afterAll(() => server.stop());

// PGlite answers nobody else while a transaction is open, as a pooler does whose sessions are all taken.
it('needs no second connection for the first transaction of an app that has started', async () => {
  const { orders, reaches } = await startApp(server, { module: { worker: false } });
  await reaches();
  const client = new pg.Client(server.url);
  await client.connect();
  try {
    await client.query('BEGIN');
    await joinTransaction(client, () => orders.notify());
    await client.query('COMMIT');
  } finally {
    await client.end();
  }
  await reaches({ waiting: 1 });
});
