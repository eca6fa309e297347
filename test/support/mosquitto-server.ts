import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

/** Speaks MQTT 3 and 5. Sessions are kept in memory only, so `kill()` loses them. */
export async function startMosquitto(): Promise<TestServer> {
  const port = await freePort();
  const directory = mkdtempSync(join(tmpdir(), 'retryable-mosquitto-'));
  const settings = [`listener ${port} 127.0.0.1`, 'allow_anonymous true', 'set_tcp_nodelay true'];
  writeFileSync(join(directory, 'mosquitto.conf'), `${settings.join('\n')}\n`);
  return startServerProcess({
    url: `mqtt://127.0.0.1:${port}`,
    port,
    directory,
    command: 'mosquitto',
    args: ['-c', 'mosquitto.conf'],
    ready: /mosquitto version \S+ running/,
    crashSignal: 'SIGKILL',
    install: 'apt-get install mosquitto',
  });
}
