import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import type { TestServer } from '../support/server-process.js';

/** Stands before a server. While frozen it keeps connections open and passes nothing on. */
export async function startFreezableProxy(server: TestServer) {
  const sockets = new Set<Socket>();
  let frozen = false;
  function forward(from: Socket, to: Socket) {
    sockets.add(from);
    from.on('data', (chunk) => to.write(chunk)).on('error', () => {});
    from.on('close', () => to.destroy());
    if (frozen) from.pause();
  }
  const proxy = createServer((client) => {
    const upstream = connect(server.port, '127.0.0.1');
    forward(client, upstream);
    forward(upstream, client);
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  const { port } = proxy.address() as AddressInfo;
  return {
    server: { ...server, url: server.url.replace(`:${server.port}`, `:${port}`) },
    freeze() {
      frozen = true;
      for (const socket of sockets) socket.pause();
    },
    /** Leaves the open connections frozen for good, as a failover does, and serves new ones. */
    strand() {
      for (const socket of sockets) socket.pause();
    },
    thaw() {
      frozen = false;
      for (const socket of sockets) socket.resume();
    },
    async close() {
      for (const socket of sockets) socket.destroy();
      await once(proxy.close(), 'close');
    },
  };
}
