import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startServerProcess, type TestServer } from './server-process.js';

/**
 * librdkafka's mock cluster, which lives inside an idle kcat. `url` is `host:port`, as `brokers`
 * takes it. A topic is made at its first use, with four partitions. The mock picks its own port and
 * keeps nothing, so it cannot be restarted.
 */
export async function startKafka(): Promise<Omit<TestServer, 'restart'>> {
  let port = 0;
  const server = await startServerProcess({
    url: '',
    port,
    directory: mkdtempSync(join(tmpdir(), 'retryable-kafka-')),
    command: 'kcat',
    // kcat insists on a broker's address, which the mock then replaces with its own.
    args: ['-C', '-b', '127.0.0.1:1', '-t', 'idle', '-X', 'test.mock.num.brokers=1'],
    ready: /replaced with 127\.0\.0\.1:(\d+)\n/,
    onReady: (match) => (port = Number(match[1])),
    crashSignal: 'SIGKILL',
    install: 'apt-get install kcat',
  });
  return { url: `127.0.0.1:${port}`, port, stop: () => server.stop(), kill: () => server.kill() };
}
