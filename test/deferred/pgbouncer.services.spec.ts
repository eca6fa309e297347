import pg from 'pg';
import { closeAfterTest } from '../support/apps.js';
import { startPgBouncer } from '../support/pgbouncer-server.js';
import { startPostgres } from '../support/postgres-server.js';
import type { TestServer } from '../support/server-process.js';
import { deferredContract } from './contract.js';
import { EMPTY, startApp } from './queue-app.js';

const SESSIONS = 3;

let postgres: TestServer;
beforeAll(async () => {
  postgres = await startPostgres();
}, 120_000);
afterAll(() => postgres.stop());

async function connect({ url }: TestServer) {
  const client = new pg.Client(url);
  await client.connect();
  closeAfterTest({ close: () => client.end() });
  return client;
}

describe('@Deferred through PgBouncer in transaction mode', () => {
  let bouncer: TestServer;
  beforeAll(async () => {
    bouncer = await startPgBouncer(postgres, { poolSize: SESSIONS });
  });
  afterAll(() => bouncer.stop());

  /** What the app would find in each of the sessions. Open transactions keep them apart. */
  async function sessions() {
    const clients = await Promise.all(Array.from({ length: SESSIONS }, () => connect(bouncer)));
    for (const client of clients) await client.query('BEGIN');
    return Promise.all(
      clients.map(async (client) => {
        const { rows } = await client.query(`SELECT
          ARRAY(SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val) AS changed,
          ARRAY(SELECT pg_listening_channels()) AS channels,
          to_regclass('job') AS job`);
        await client.query('COMMIT');
        return rows[0];
      }),
    );
  }

  it.each([false, true])('leaves nothing in a session, with worker: %s', async (worker) => {
    const untouched = Array(SESSIONS).fill({ changed: [], channels: [], job: null });
    expect(await sessions()).toEqual(untouched);
    const { orders, runs, reaches } = await startApp(bouncer, { module: { worker } });
    await reaches();
    await Promise.all(Array.from({ length: 50 }, () => orders.notify()));
    await reaches({ waiting: worker ? 0 : 50 });
    expect(runs).toHaveLength(worker ? 50 : 0);
    expect(await sessions()).toEqual(untouched);
  });

  it('says that a refused job was not stored, and goes on', async () => {
    const { orders, service, reaches } = await startApp(bouncer, { module: { worker: false } });
    await reaches();
    const admin = await connect(postgres);
    await admin.query(`ALTER TABLE bullmq.job ADD CHECK (data::text NOT LIKE '%refuse me%')`);
    await expect(orders.notify('refuse me')).rejects.toMatchObject({ mayHaveLanded: false });
    await orders.notify('take me');
    expect(await service.counts()).toEqual({ ...EMPTY, waiting: 1 });
  });

  deferredContract(() => ({ ...bouncer, options: { pollInterval: 25 } }));
});

it.each(['transaction', 'session'])(
  'an idle worker behind PgBouncer in %s mode finds a job without waiting out pollInterval',
  async (mode) => {
    const bouncer = await startPgBouncer(postgres, { mode, poolSize: 20 });
    const { orders, runs, reaches, close } = await startApp(bouncer, {
      module: { pollInterval: '1h' },
    });
    closeAfterTest({ close: () => close().then(() => bouncer.stop()) });
    for (const count of [1, 2]) {
      await reaches();
      await orders.notify();
      await reaches();
      expect(runs).toHaveLength(count);
    }
  },
);
