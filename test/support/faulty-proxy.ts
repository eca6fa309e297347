import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/**
 * - `'dropRequest'`: the connection is cut, and the server never gets the message.
 * - `'dropReply'`: the server gets it, and the connection is cut in place of its answer.
 * - A number: the answer is held back for that many milliseconds.
 */
export type Fault = 'dropRequest' | 'dropReply' | number;

/** Stands before a server on loopback, and spoils chosen messages. */
export async function startFaultyProxy(server: { url: string; port: number }) {
  const sockets = new Set<Socket>();
  const planned: { pattern: RegExp; fault: Fault }[] = [];

  const proxy = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: server.port, host: '127.0.0.1', noDelay: true });
    let forReply: Fault | undefined;
    const cut = () => [client, upstream].forEach((socket) => socket.destroy());
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on('error', cut).on('close', () => (sockets.delete(socket), cut()));
    }
    client.on('data', (chunk) => {
      const at = planned.findIndex(({ pattern }) => pattern.test(chunk.toString('latin1')));
      const fault = at < 0 ? undefined : planned.splice(at, 1)[0].fault;
      if (fault === 'dropRequest') return cut();
      forReply ??= fault;
      upstream.write(chunk);
    });
    upstream.on('data', (chunk) => {
      const fault = forReply;
      forReply = undefined;
      if (fault === 'dropReply') return cut();
      if (typeof fault !== 'number') return void client.write(chunk);
      upstream.pause();
      setTimeout(() => (client.write(chunk), upstream.resume()), fault).unref();
    });
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  const { port } = proxy.address() as AddressInfo;

  const cutAll = () => sockets.forEach((socket) => socket.destroy());
  return {
    port,
    url: server.url.replace(`:${server.port}`, `:${port}`),
    /** Spoils the next message from a client that matches `pattern`. */
    next: (pattern: RegExp, fault: Fault) => void planned.push({ pattern, fault }),
    /** Forgets the faults that have not struck, and gives their number. */
    clear: () => planned.splice(0).length,
    cutAll,
    async close() {
      cutAll();
      await once(proxy.close(), 'close');
    },
  };
}
