import { execFile, execFileSync } from 'node:child_process';
import { chownSync, existsSync, mkdtempSync, readdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

const VERSIONS = '/usr/lib/postgresql';
const INSTALL = 'apt-get install postgresql';

function findBinaries(): string {
  const newest = (existsSync(VERSIONS) ? readdirSync(VERSIONS) : [])
    .sort((a, b) => Number(b) - Number(a))
    .map((version) => join(VERSIONS, version, 'bin'))
    .find((bin) => existsSync(join(bin, 'initdb')));
  if (!newest) throw new Error(`No PostgreSQL under ${VERSIONS}. Install it with: ${INSTALL}`);
  return newest;
}

/** PostgreSQL refuses to run as root. */
function unprivilegedUser() {
  if (process.getuid!() !== 0) return undefined;
  const id = (flag: string) => Number(execFileSync('id', [flag, 'postgres'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

export async function startPostgres(): Promise<TestServer> {
  const bin = findBinaries();
  const user = unprivilegedUser();
  const directory = mkdtempSync(join(tmpdir(), 'retryable-postgres-'));
  if (user) chownSync(directory, user.uid, user.gid);
  await promisify(execFile)(
    join(bin, 'initdb'),
    ['-D', directory, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--locale=C', '--no-sync'],
    { ...user, cwd: directory },
  );
  const port = await freePort();
  return startServerProcess({
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    port,
    directory,
    command: join(bin, 'postgres'),
    args: ['-D', directory, '-h', '127.0.0.1', '-p', String(port), '-k', ''],
    options: user,
    ready: /ready to accept connections/,
    // Ends every backend with no checkpoint, so the next start recovers as from a crash. SIGKILL
    // would reach only the parent.
    crashSignal: 'SIGQUIT',
    install: INSTALL,
  });
}
