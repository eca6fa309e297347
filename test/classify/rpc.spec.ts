import net from 'node:net';
import * as grpc from '@grpc/grpc-js';
import { Controller, Module, NotFoundException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientTCP, MessagePattern, RpcException, Transport } from '@nestjs/microservices';
import { EMPTY, firstValueFrom, NEVER, timeout } from 'rxjs';
import { classify } from '../../lib/classify/classify.js';
import { readMatcher } from '../../lib/classify/matcher.js';
import { summarize } from '../../lib/classify/summary.js';
import { Setting } from '../../lib/settings/setting.js';
import { freePort } from '../support/free-port.js';
import { callGrpc as call, connectGrpc as connect, serveGrpc as serve } from './grpc.js';
import { closeAll, closeLater, failureOf, listen, selfSigned } from './loopback.js';
import { outcomeOf } from './outcome.js';
import { verdictOf } from './verdict.js';

afterAll(closeAll);

const UNANSWERED = { kind: 'transient', noEffect: false, write: { kind: 'rpc' } };
const UNSENT = { kind: 'transient', noEffect: true, write: undefined };
const answered = (kind: string) => ({ kind, noEffect: false, write: undefined });

describe('grpc-js', () => {
  async function errorFrom(handler: grpc.handleUnaryCall<Buffer, Buffer>) {
    return call(connect((await serve(handler)).port)).error;
  }

  const sent = (code: number, trailers: Record<string, string> = {}, details = 'no') =>
    errorFrom((_, reply) =>
      reply({ code, details, metadata: grpc.Metadata.fromHttp2Headers(trailers) }),
    );

  it('shows that a call to a server that is down was never sent', async () => {
    expect(verdictOf(await call(connect(await freePort())).error)).toMatchObject(UNSENT);
  });

  it('shows the same when the deadline passes before there is a connection', async () => {
    const client = connect(await listen(net.createServer()));
    expect(verdictOf(await call(client, { deadline: Date.now() + 200 }).error)).toMatchObject(
      UNSENT,
    );
  });

  it('takes an untrusted certificate as permanent', async () => {
    const { key, cert } = selfSigned();
    const pair = { private_key: Buffer.from(key), cert_chain: Buffer.from(cert) };
    const { port } = await serve(() => {}, grpc.ServerCredentials.createSsl(null, [pair]));
    const error = await call(connect(port, grpc.credentials.createSsl())).error;
    expect(verdictOf(error)).toMatchObject({ ...UNSENT, kind: 'permanent' });
  });

  it.each([
    ['transient', 'CANCELLED ABORTED INTERNAL UNAVAILABLE'],
    ['unknown', 'UNKNOWN'],
    ['permanent', 'INVALID_ARGUMENT NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED UNAUTHENTICATED'],
    ['permanent', 'FAILED_PRECONDITION OUT_OF_RANGE UNIMPLEMENTED DATA_LOSS'],
  ])('takes as %s, and matches by name: %s', async (kind, names) => {
    for (const name of names.split(' ')) {
      const error = await sent(grpc.status[name]);
      const verdict = verdictOf(error);
      expect(verdict).toMatchObject(answered(kind));
      expect(readMatcher(name, new Setting('test')).matches(error, verdict)).toBe(true);
      expect(summarize(error, verdict).code).toBe(name);
    }
  });

  it('reads the pushback and the flag', async () => {
    const busy = await sent(8, { 'grpc-retry-pushback-ms': '1500' });
    expect(verdictOf(busy)).toMatchObject({
      kind: 'transient',
      write: undefined,
      retryAfterMs: 1500,
    });
    const stop = await sent(14, { 'grpc-retry-pushback-ms': '-1' });
    expect(classify(stop)).toMatchObject({ vetoed: true, retryAfterMs: undefined });
    const flagged = await sent(8, { 'retry-not-allowed': 'true' });
    expect(verdictOf(flagged)).toMatchObject({ flagged: true, noEffect: false });
  });

  it("does not take a server's own connection failure for ours", async () => {
    const error = await sent(14, {}, 'No connection established. Last error: ECONNREFUSED');
    expect(verdictOf(error)).toMatchObject(answered('transient'));
  });

  it('takes a reply over the size limit as permanent', async () => {
    const error = await errorFrom((_, reply) => reply(null, Buffer.alloc(2000)));
    expect(verdictOf(error)).toMatchObject(answered('permanent'));
  });

  it('knows nothing of a handler that throws', async () => {
    const error = await errorFrom(() => {
      throw new Error('bug');
    });
    expect(verdictOf(error)).toMatchObject(answered('unknown'));
  });

  it('takes a deadline as an unanswered call', async () => {
    const client = connect((await serve(() => {})).port);
    await new Promise((resolve) => client.waitForReady(Infinity, resolve));
    const error = await call(client, { deadline: Date.now() + 200 }).error;
    expect(verdictOf(error)).toMatchObject({ ...UNANSWERED, timedOutDownstream: true });
  });

  it('takes a server that dies in the call as an unanswered call', async () => {
    const { server, port } = await serve(() => server.forceShutdown());
    expect(verdictOf(await call(connect(port)).error)).toMatchObject(UNANSWERED);
  });

  it.each(['resetAndDestroy', 'end'])('takes a socket %s in the call likewise', async (cut) => {
    let front!: net.Socket;
    const { port } = await serve(() => front[cut]());
    const relay = net.createServer((socket) => {
      front = socket;
      const back = net.connect(port, '127.0.0.1').on('error', () => {});
      closeLater(() => back.destroy());
      socket.pipe(back).pipe(socket);
    });
    expect(verdictOf(await call(connect(await listen(relay))).error)).toMatchObject(UNANSWERED);
  });

  it("takes the caller's cancel as permanent", async () => {
    const { port } = await serve(() => running.cancel());
    const running = call(connect(port));
    expect(classify(await running.error)).toMatchObject({ kind: 'permanent', cancelled: true });
  });

  it("does not take a server's own cancel for the caller's", async () => {
    expect(classify(await sent(1, {}, 'Cancelled on client')).cancelled).toBe(false);
  });

  it.each([
    ['soon', 1],
    ['', 1],
    ['5', 3],
  ])('after the pushback %p makes %i attempts', async (pushback, attempts) => {
    const fail = async () => Promise.reject(await sent(14, { 'grpc-retry-pushback-ms': pushback }));
    expect(await outcomeOf(fail)).toMatchObject({ attempts });
  });
});

describe('ClientProxy over TCP', () => {
  const thrown = {
    text: new RpcException('nope'),
    unavailable: new RpcException({ code: 14, message: 'busy' }),
    invalid: new RpcException({ code: 3, message: 'bad' }),
    status404: new RpcException({ statusCode: 404, message: 'gone' }),
    status503: new RpcException({ status: 503, message: 'later' }),
    passedOn: new RpcException({ code: 'ECONNREFUSED', syscall: 'connect' }),
    error: Object.assign(new Error('reset'), { code: 'ECONNRESET' }),
    notFound: new NotFoundException(),
  };

  @Controller()
  class Thrower {
    @MessagePattern('throw')
    fail(name: string) {
      throw thrown[name];
    }
  }
  @Module({ controllers: [Thrower] })
  class ThrowerModule {}

  let port: number;
  beforeAll(async () => {
    port = await freePort();
    const app = await NestFactory.createMicroservice(ThrowerModule, {
      transport: Transport.TCP,
      options: { host: '127.0.0.1', port },
      logger: false,
    });
    await app.listen();
    closeLater(() => app.close());
  });

  async function send(to: number, pattern: string, data = '') {
    const client = new ClientTCP({ host: '127.0.0.1', port: to });
    closeLater(() => client.close());
    return verdictOf(await failureOf(firstValueFrom(client.send(pattern, data))));
  }

  it('shows that a message to a server that is down was never sent', async () => {
    expect(await send(await freePort(), 'throw')).toMatchObject(UNSENT);
  });

  it.each(['resetAndDestroy', 'end'])('takes a socket %s as unanswered', async (cut) => {
    const server = net.createServer((socket) => socket.once('data', () => socket[cut]()));
    expect(await send(await listen(server), 'throw')).toMatchObject(UNANSWERED);
  });

  it.each([
    ['text', 'unknown'],
    ['unavailable', 'transient'],
    ['invalid', 'permanent'],
    ['status404', 'permanent'],
    ['status503', 'transient'],
    ['passedOn', 'transient'],
  ])('takes the RpcException %s as %s, on both sides of the wire', async (name, kind) => {
    const noEffect = name === 'status404';
    expect(await send(port, 'throw', name)).toMatchObject({ ...answered(kind), noEffect });
    expect(classify(thrown[name]).kind).toBe(kind);
  });

  it.each(['error', 'notFound'])('knows nothing of %s, which Nest hides', async (name) => {
    expect(await send(port, 'throw', name)).toMatchObject(answered('unknown'));
  });

  it('takes a pattern with no handler as permanent', async () => {
    expect(await send(port, 'missing')).toMatchObject(answered('permanent'));
  });
});

it("takes rxjs's timeout as transient, and knows nothing of an empty stream", async () => {
  expect(classify(await failureOf(firstValueFrom(NEVER.pipe(timeout(1))))).kind).toBe('transient');
  expect(classify(await failureOf(firstValueFrom(EMPTY))).kind).toBe('unknown');
});
