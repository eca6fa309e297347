import * as grpc from '@grpc/grpc-js';
import { closeLater } from './loopback.js';

const PATH = '/test.Service/Call';
const same = (bytes: Buffer) => bytes;

export async function serveGrpc(
  handler: grpc.handleUnaryCall<Buffer, Buffer>,
  credentials = grpc.ServerCredentials.createInsecure(),
) {
  const server = new grpc.Server();
  server.register(PATH, handler, same, same, 'unary');
  closeLater(() => server.forceShutdown());
  const port = await new Promise<number>((resolve) =>
    server.bindAsync('127.0.0.1:0', credentials, (_, bound) => resolve(bound)),
  );
  return { server, port };
}

export function connectGrpc(port: number, credentials = grpc.credentials.createInsecure()) {
  const client = new grpc.Client(`ipv4:127.0.0.1:${port}`, credentials, {
    'grpc.enable_http_proxy': 0,
    'grpc.max_receive_message_length': 1000,
    'grpc.ssl_target_name_override': 'service.test',
  });
  closeLater(() => client.close());
  return client;
}

/** Makes a call that is expected to fail. */
export function callGrpc(client: grpc.Client, options: grpc.CallOptions = {}) {
  let cancel!: () => void;
  const error = new Promise((resolve) => {
    const running = client.makeUnaryRequest(PATH, same, same, Buffer.alloc(1), options, resolve);
    cancel = () => running.cancel();
  });
  return { error, cancel };
}
