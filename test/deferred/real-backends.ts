import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';

/** Declares `suite` once for each real backend, with a server that it may crash. */
export function onRealBackends(title: string, suite: (server: () => TestServer) => void) {
  describe.each([
    ['Redis', () => startRedis({ aofAlways: true })],
    ['PostgreSQL', startPostgres],
  ])(`${title} on %s`, (_, start) => {
    let server: TestServer;
    beforeAll(async () => {
      server = await start();
    }, 120_000);
    afterAll(() => server.stop());

    suite(() => server);
  });
}
