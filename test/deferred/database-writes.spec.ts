import { MongoWriteConcernError } from 'mongodb';
import { failing } from '../support/entry-points.js';
import { startPglite } from '../support/pglite-server.js';
import { startApp } from './queue-app.js';

it('a job keeps its attempts after a database write whose outcome is unknown', async () => {
  const server = { ...(await startPglite()), options: { pollInterval: 25 } };
  const writeConcernError = { code: 64, errmsg: 'waiting for replication timed out' };
  const work = failing(new MongoWriteConcernError({ ok: 1, writeConcernError }));
  const { orders, reaches, runs, close } = await startApp(server, { work });
  try {
    await orders.notify();
    await reaches({}, 10_000);
    expect(runs).toHaveLength(2);
  } finally {
    await close();
    await server.stop();
  }
}, 120_000);
