import { mkdtempSync, writeFileSync } from 'node:fs';
import net from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as grpc from '@grpc/grpc-js';
import type { RetryOptions } from 'nestjs-retryable';
import { freePort } from '../support/free-port.js';
import { startServerProcess } from '../support/server-process.js';
import { callGrpc, connectGrpc, serveGrpc } from './grpc.js';
import { closeAll, closeLater, listen } from './loopback.js';
import { outcomeOf } from './outcome.js';

afterEach(closeAll);

/** The page that nginx's guide to gRPC recommends. A 204 goes out with no content type. */
const errorPage = (status: number) => `
  error_page 502 = /lost;
  location = /lost {
    internal;
    default_type application/grpc;
    add_header grpc-status ${status};
    add_header grpc-message unavailable;
    return 204;
  }`;

async function startNginx(upstreamPort: number, page: string): Promise<number> {
  const [port, directory] = [await freePort(), mkdtempSync(join(tmpdir(), 'retryable-nginx-'))];
  const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (x) => `${x}_temp_path ${x};`,
  );
  const location = `location / { grpc_pass grpc://127.0.0.1:${upstreamPort}; }`;
  writeFileSync(
    join(directory, 'nginx.conf'),
    `daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}
    http { access_log off; ${paths.join(' ')} server { listen 127.0.0.1:${port} http2; ${location} ${page} } }`,
  );
  const nginx = await startServerProcess({
    command: '/usr/sbin/nginx',
    args: ['-p', directory, '-c', 'nginx.conf', '-e', 'stderr'],
    install: 'apt-get install nginx',
    ready: /getrlimit/,
    crashSignal: 'SIGKILL',
    url: `http://127.0.0.1:${port}`,
    directory,
    port,
  });
  closeLater(() => nginx.stop());
  return port;
}

type Handler = (
  call: grpc.ServerUnaryCall<Buffer, Buffer>,
  reply: grpc.sendUnaryData<Buffer>,
  cut: () => void,
) => void;

/** Calls through nginx. The handler can `cut` the connection between nginx and its server. */
async function callThrough(page: string, handler: Handler, options?: RetryOptions) {
  let runs = 0;
  let fromNginx: net.Socket;
  const { port } = await serveGrpc((call, reply) => {
    runs++;
    handler(call, reply, () => fromNginx.resetAndDestroy());
  });
  const wire = net.createServer((socket) => {
    const toServer = net.connect(port, '127.0.0.1').on('error', () => {});
    (fromNginx = socket).on('close', () => toServer.destroy());
    socket.pipe(toServer).pipe(socket);
  });
  const client = connectGrpc(await startNginx(await listen(wire), page));
  const { error } = await outcomeOf(
    async () => Promise.reject(await callGrpc(client).error),
    options,
  );
  return { runs, code: error.code };
}

const vanish: Handler = (_, __, cut) => cut();

it.each([
  ['an error page with UNAVAILABLE', errorPage(14), 14],
  ['an error page with INTERNAL', errorPage(13), 13],
  ['its plain 502', '', 14],
])('runs a handler once when nginx loses its server and answers %s', async (_, page, code) => {
  expect(await callThrough(page, vanish)).toEqual({ runs: 1, code });
});

it('runs it again if the call is idempotent', async () => {
  expect((await callThrough(errorPage(14), vanish, { idempotent: true })).runs).toBe(3);
});

it.each([false, true])(
  "retries the handler's own UNAVAILABLE; after headers: %p",
  async (headers) => {
    const refuse: Handler = (call, reply) => {
      if (headers) call.sendMetadata(new grpc.Metadata());
      reply({ code: 14, details: 'unavailable' });
    };
    expect(await callThrough(errorPage(14), refuse)).toEqual({ runs: 3, code: 14 });
  },
);
