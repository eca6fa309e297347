import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from '../../support/free-port.js';
import { startServerProcess, type TestServer } from '../../support/server-process.js';
import { expectChainToHold } from './chain.js';

const proxies: TestServer[] = [];
afterAll(() => Promise.all(proxies.map((proxy) => proxy.stop())));

async function startNginx(upstreamPort: number, protocol: 'http' | 'grpc') {
  const port = await freePort();
  const directory = mkdtempSync(join(tmpdir(), 'retryable-nginx-'));
  const [listen, directive] = protocol === 'grpc' ? ['http2', 'grpc'] : ['', 'proxy'];
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  writeFileSync(
    join(directory, 'nginx.conf'),
    `daemon off;
    master_process off;
    pid nginx.pid;
    error_log stderr notice;
    events { worker_connections 1000; }
    http {
      access_log off;
      ${temporary.map((kind) => `${kind}_temp_path ${kind};`).join(' ')}
      server {
        listen 127.0.0.1:${port} ${listen};
        location / {
          ${directive}_pass ${protocol}://127.0.0.1:${upstreamPort};
          ${directive}_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }
      }
    }`,
  );
  const proxy = await startServerProcess({
    url: `http://127.0.0.1:${port}`,
    port,
    directory,
    command: '/usr/sbin/nginx',
    args: ['-p', directory, '-c', 'nginx.conf', '-e', 'stderr'],
    // Logged once the port is bound.
    ready: /getrlimit/,
    crashSignal: 'SIGKILL',
    install: 'apt-get install nginx',
  });
  proxies.push(proxy);
  return port;
}

it('keeps 100 requests at 300 with nginx in front of each HTTP and gRPC service', async () => {
  await expectChainToHold(async (port, protocol) =>
    protocol === 'tcp' ? port : startNginx(port, protocol),
  );
  expect(proxies).toHaveLength(3);
});
