import { mkdtempSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

const SERVER = `
  const [pglite, socket, port, searchPath, dataDir] = process.argv.slice(1);
  process.stdin.resume().on('end', () => process.exit());
  require(pglite).PGlite.create(dataDir).then(async (db) => {
    await db.query("select set_config('search_path', $1, false)", [searchPath]);
    const options = { db, host: '127.0.0.1', port: Number(port), maxConnections: 100 };
    await new (require(socket).PGLiteSocketServer)(options).start();
    console.log('PGlite is listening');
  });
`;

/**
 * Embedded PostgreSQL, in a process of its own. All connections share one session, hence
 * `searchPath` (BullMQ needs 'bullmq,public'). Data outlives `restart()` only with `onDisk`.
 */
export async function startPglite({
  searchPath = 'public',
  onDisk = false,
} = {}): Promise<TestServer> {
  const port = await freePort();
  const require = createRequire(import.meta.url);
  return startServerProcess({
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    port,
    directory: mkdtempSync(join(tmpdir(), 'retryable-pglite-')),
    command: process.execPath,
    args: [
      // Optimising the WebAssembly would cost more than a short test gains from it.
      '--liftoff-only',
      '--eval',
      SERVER,
      require.resolve('@electric-sql/pglite'),
      require.resolve('@electric-sql/pglite-socket'),
      String(port),
      searchPath,
      onDisk ? 'data' : 'memory://',
    ],
    ready: /PGlite is listening/,
    crashSignal: 'SIGKILL',
    install: 'npm install',
  });
}
