import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

/** Core NATS, which stores nothing. */
export async function startNats(): Promise<TestServer> {
  const port = await freePort();
  return startServerProcess({
    url: `nats://127.0.0.1:${port}`,
    port,
    directory: mkdtempSync(join(tmpdir(), 'retryable-nats-')),
    command: 'nats-server',
    args: ['--addr', '127.0.0.1', '--port', String(port)],
    ready: /Server is ready/,
    crashSignal: 'SIGKILL',
    install: 'apt-get install nats-server',
  });
}
