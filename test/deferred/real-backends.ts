import { createRequire } from 'node:module';
import { startPostgres } from '../support/postgres-server.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';

/** jest.config.js runs some specs a second time, with BullMQ 5 in the place of 6. */
const { version } = createRequire(import.meta.url)('bullmq/package.json');
export const hasPostgresBackend = !version.startsWith('5.');

/** Declares `suite` once for each real backend, with a server that it may crash. */
export function onRealBackends(title: string, suite: (server: () => TestServer) => void) {
  const backends = [
    ['Redis', () => startRedis({ aofAlways: true })] as const,
    ...(hasPostgresBackend ? [['PostgreSQL', startPostgres] as const] : []),
  ];
  describe.each(backends)(`${title} on %s with BullMQ ${version}`, (_, start) => {
    let server: TestServer;
    beforeAll(async () => {
      server = await start();
    }, 120_000);
    afterAll(() => server.stop());

    suite(() => server);
  });
}
