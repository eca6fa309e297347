import { generateKeyPairSync, sign } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { Resolver } from 'node:dns';
import { once } from 'node:events';
import type { AddressInfo, LookupFunction, Server, Socket } from 'node:net';

const closers: (() => unknown)[] = [];

export function closeLater(close: () => unknown) {
  closers.push(close);
}

export async function closeAll() {
  for (const close of closers.splice(0).reverse()) await close();
}

export async function listen(server: Server): Promise<number> {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  closeLater(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return (server.address() as AddressInfo).port;
}

export async function failureOf(work: PromiseLike<unknown> | (() => unknown)): Promise<any> {
  try {
    await (typeof work === 'function' ? work() : work);
  } catch (error) {
    return error;
  }
  throw new Error('Expected a failure');
}

/** A lookup through a name server on loopback that answers every query with `rcode`. */
export async function failingLookup(rcode: number): Promise<LookupFunction> {
  const server = createSocket('udp4').on('message', (query, peer) => {
    query.writeUInt16BE(0x8180 | rcode, 2);
    server.send(query, peer.port, peer.address);
  });
  await once(server.bind(0, '127.0.0.1'), 'listening');
  closeLater(() => server.close());
  const resolver = new Resolver({ tries: 1 });
  resolver.setServers([`127.0.0.1:${server.address().port}`]);
  return (name, _, callback) => resolver.resolve4(name, (error) => callback(error, []));
}

/** A self-signed certificate for the name `service.test`. Node can read X.509 but not write it. */
export function selfSigned(notAfter = '20991231000000Z') {
  const der = (tag: number, ...parts: (Buffer | string)[]) => {
    const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
    const length = body.length < 128 ? [body.length] : [0x81, body.length];
    return Buffer.concat([Buffer.from([tag, ...length]), body]);
  };
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const algorithm = der(0x30, der(6, Buffer.from([43, 101, 112])));
  const commonName = der(0x30, der(6, Buffer.from([85, 4, 3])), der(12, 'service.test'));
  const name = der(0x30, der(0x31, commonName));
  const validity = der(0x30, der(0x18, '20000101000000Z'), der(0x18, notAfter));
  const key = publicKey.export({ type: 'spki', format: 'der' });
  const body = der(0x30, der(2, '\x01'), algorithm, name, validity, name, key);
  const signed = der(0x30, body, algorithm, der(3, '\0', sign(null, body, privateKey)));
  return {
    key: privateKey.export({ type: 'pkcs8', format: 'pem' }),
    cert: `-----BEGIN CERTIFICATE-----\n${signed.toString('base64')}\n-----END CERTIFICATE-----\n`,
  };
}
