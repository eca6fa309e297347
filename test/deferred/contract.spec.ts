import { startPglite } from '../support/pglite-server.js';
import { deferredContract } from './contract.js';
import type { QueueServer } from './queue-app.js';

describe('@Deferred on PGlite', () => {
  let server: QueueServer;
  beforeAll(async () => {
    // PGlite's connections share one session, so notifications go astray.
    server = { ...(await startPglite()), options: { pollInterval: 25 } };
  }, 120_000);
  afterAll(() => server.stop());

  deferredContract(() => server);
});
