import { chmodSync, mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

/** PgBouncer in front of `postgres`, with `poolSize` sessions to share between all its clients. */
export async function startPgBouncer(
  postgres: { port: number },
  { mode = 'transaction', poolSize = 2, queryWaitSeconds = 120 } = {},
): Promise<TestServer> {
  const port = await freePort();
  const directory = mkdtempSync(join(tmpdir(), 'retryable-pgbouncer-'));
  const settings = [
    '[databases]',
    `postgres = host=127.0.0.1 port=${postgres.port} user=postgres`,
    '[pgbouncer]',
    'listen_addr = 127.0.0.1',
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = any',
    `pool_mode = ${mode}`,
    `default_pool_size = ${poolSize}`,
    `query_wait_timeout = ${queryWaitSeconds}`,
    // Takes the sessions in turn, so that a client seldom gets the same one twice running.
    'server_round_robin = 1',
  ];
  writeFileSync(join(directory, 'pgbouncer.ini'), settings.join('\n'));
  chmodSync(directory, 0o755);
  return startServerProcess({
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    port,
    directory,
    command: '/usr/sbin/pgbouncer',
    // It refuses to run as root.
    args: [...(process.getuid!() === 0 ? ['--user', 'postgres'] : []), 'pgbouncer.ini'],
    ready: /process up/,
    crashSignal: 'SIGKILL',
    install: 'apt-get install pgbouncer',
  });
}
