import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

/**
 * Every write goes to the append-only file, so data outlives `kill()`. `aofAlways` also syncs each
 * write to disk before the reply. `args` are further redis-server arguments.
 */
export async function startRedis({
  aofAlways = false,
  args = [] as string[],
} = {}): Promise<TestServer> {
  const port = await freePort();
  const settings = {
    port: String(port),
    bind: '127.0.0.1',
    save: '',
    appendonly: 'yes',
    appendfsync: aofAlways ? 'always' : 'no',
  };
  return startServerProcess({
    url: `redis://127.0.0.1:${port}`,
    port,
    directory: mkdtempSync(join(tmpdir(), 'retryable-redis-')),
    command: 'redis-server',
    args: [...Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]), ...args],
    ready: /Ready to accept connections/,
    crashSignal: 'SIGKILL',
    install: 'apt-get install redis-server',
  });
}
