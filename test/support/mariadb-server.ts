import { execFile } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

const INSTALL = 'apt-get install mariadb-server';

/** `root` has no password, and the database `test` is empty. */
export async function startMariaDb(): Promise<TestServer> {
  const directory = mkdtempSync(join(tmpdir(), 'retryable-mariadb-'));
  const settings = [
    '--no-defaults',
    `--datadir=${directory}`,
    `--user=${userInfo().username}`,
    '--innodb-log-file-size=4M',
  ];
  await promisify(execFile)('mariadb-install-db', [
    ...settings,
    '--auth-root-authentication-method=normal',
  ]).catch((cause: unknown) => {
    throw new Error(`Could not set up MariaDB. Install it with: ${INSTALL}`, { cause });
  });
  const port = await freePort();
  return startServerProcess({
    url: `mysql://root@127.0.0.1:${port}/test`,
    port,
    directory,
    command: '/usr/sbin/mariadbd',
    args: [
      ...settings,
      '--bind-address=127.0.0.1',
      `--port=${port}`,
      `--socket=${join(directory, 'socket')}`,
      '--skip-name-resolve',
    ],
    ready: /ready for connections/,
    crashSignal: 'SIGKILL',
    install: INSTALL,
  });
}
