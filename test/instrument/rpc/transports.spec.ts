import { AsyncResource } from 'node:async_hooks';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { pipeline, type Duplex } from 'node:stream';
import {
  credentials,
  InterceptingCall,
  makeGenericClientConstructor,
  Metadata,
  status,
} from '@grpc/grpc-js';
import grpcCalls from '@grpc/grpc-js/build/src/client-interceptors.js';
import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { APP_FILTER, APP_PIPE } from '@nestjs/core';
import { RouterExplorer } from '@nestjs/core/router/router-explorer.js';
import {
  BaseRpcExceptionFilter,
  ClientProxy,
  GrpcExceptionFilter,
  JsonSocket,
  NestMicroservice,
  RpcException,
  Server,
} from '@nestjs/microservices';
import { RetryContext, type AttemptContext } from 'nestjs-retryable';
import {
  concat,
  defer,
  firstValueFrom,
  lastValueFrom,
  map,
  NEVER,
  of,
  timeout,
  toArray,
} from 'rxjs';
import { closeAfterTest } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import { expectChainToHold } from './chain.js';
import { errorContract } from './error-contract.js';
import { eventContract } from './event-contract.js';
import {
  caller,
  clientOf,
  down,
  failureOf,
  grpc,
  grpcService,
  INTERCEPTED,
  never,
  NOTE,
  serve,
  tcp,
  until,
} from './services.js';
import { peerContract, transportContract } from './transport-contract.js';

const ENVOY_RESET = 'upstream connect error or disconnect/reset before headers. reset reason:';

const aborted = (signal: AbortSignal) => once(signal, 'abort');

describe.each([grpc, tcp])('$name', (wire) => {
  transportContract(wire);
  peerContract(wire);
  errorContract(wire);
});

describe('TCP events', () => {
  eventContract(tcp);

  it('retries an event that never connected', async () => {
    const client = clientOf(tcp.options(await freePort()));
    const { retry, metrics } = await caller();
    const work = () => lastValueFrom(client.emit('happened', NOTE));
    await failureOf(retry.execute(work, { name: 'call' }));
    expect(metrics.get('call')).toMatchObject({ attempts: 3, stopped: { exhausted: 1 } });
  });

  it('still emits from a handler whose request has run out of time', async () => {
    const consumer = await serve(tcp, () => {});
    const client = clientOf(tcp.options(consumer.port));
    const handle = async () => {
      await aborted(RetryContext.current()!.signal);
      client.emit('happened', NOTE);
      return 'late';
    };
    const { call } = await serve(tcp, handle, { root: { propagation: { deadline: 20 } } });
    expect(await firstValueFrom(call())).toBe('late');
    await until(() => consumer.runs.length === 1);
  });
});

describe('a custom transport', () => {
  it('has its handlers run though it never subscribes to their results', async () => {
    class Direct extends Server {
      listen(listening: () => void) {
        listening();
      }
      close() {}
      on() {}
      unwrap = never as never;
    }
    const strategy = new Direct();
    await serve({ ...tcp, options: () => ({ strategy }) }, () => RetryContext.current()?.attempt);
    expect(await strategy.getHandlerByPattern('run')!(NOTE)).toBe(1);
  });

  it('dispatches an event outside the context, which could cancel it', async () => {
    class Direct extends ClientProxy {
      connect = async () => {};
      dispatchEvent = async (): Promise<any> => RetryContext.current();
      publish = never as never;
      unwrap = never as never;
      close() {}
    }
    const { retry } = await caller();
    const work = () => lastValueFrom(new Direct().emit('happened', NOTE));
    expect(await retry.execute(work, { attemptTimeout: '20s' })).toBeUndefined();
  });
});

describe('ClientProxy', () => {
  it('flags an error in the one field that every Nest client accepts and ignores', async () => {
    const service = await serve(tcp, () => service.retry.execute(down));
    const socket = new JsonSocket(connect(service.port, '127.0.0.1'));
    socket.sendMessage({ id: '1', pattern: 'run', data: NOTE });
    const [reply] = await once(socket.netSocket, 'message');
    socket.end();
    expect(reply).toEqual({
      id: '1',
      err: { status: 'error', message: 'Internal server error' },
      isDisposed: true,
      status: 'retry-not-allowed',
    });
  });

  it.each([null, 7, 'text', [], { 'retry-deadline-ms': -5 }, { 'retry-not-allowed': {} }])(
    'delivers a message whose metadata is %j',
    async (metadata) => {
      const { port, runs } = await serve(tcp, (note) => note);
      const client = clientOf(tcp.options(port));
      client.setOnDispatchHook((packet) => Object.assign(packet, { metadata }));
      expect(await firstValueFrom(client.send('run', NOTE))).toEqual(NOTE);
      expect(runs).toMatchObject([{ retryAllowed: true, remainingMs: undefined }]);
    },
  );

  it("keeps the user's hooks on client and server working", async () => {
    const hooks: string[] = [];
    const { port, runs } = await serve(tcp, (_, context) => context.getMetadata().tenant, {
      beforeListen(app) {
        const server = app.getTransportServer();
        server.setOnProcessingStartHook((...args: any[]) => (hooks.push('start'), args[2]()));
        server.setOnProcessingEndHook(() => hooks.push('end'));
      },
    });
    const client = clientOf(tcp.options(port));
    const metadata = Object.freeze({ tenant: 'acme' });
    client.setOnDispatchHook((packet) => Object.assign(packet, { metadata }));
    const { retry } = await caller();
    const work = () => firstValueFrom(client.send('run', NOTE));
    expect(await retry.execute(work, { retryAt: 'here' })).toBe('acme');
    expect(runs[0].retryAllowed).toBe(false);
    expect(hooks).toEqual(['start', 'end']);
  });

  it("reads the flag through the user's async deserializer, and gives that back", async () => {
    const service = await serve(tcp, () => service.retry.execute(down));
    const config = tcp.options(service.port);
    const deserializer = { deserialize: async (reply: unknown) => reply };
    const client = clientOf({ ...config, options: { ...config.options, deserializer } });
    const { retry } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(client.send('run', NOTE))));
    expect(service.runs).toHaveLength(1);
    expect(Reflect.get(client, 'deserializer')).toBe(deserializer);
  });

  it('never publishes for an attempt that timed out while a custom client connected', async () => {
    let connected!: () => void;
    class Slow extends ClientProxy {
      readonly #connection = new Promise<void>((resolve) => (connected = resolve));
      #published = 0;
      connect = () => this.#connection;
      publish(_: unknown, callback: (reply: object) => void) {
        callback({ response: ++this.#published, isDisposed: true });
        return () => {};
      }
      dispatchEvent = never;
      unwrap = never as never;
      close() {}
    }
    const client = new Slow();
    const { retry } = await caller();
    const work = ({ attempt }: AttemptContext) => {
      if (attempt === 2) connected();
      return firstValueFrom(client.send('run', NOTE));
    };
    expect(await retry.execute(work, { attemptTimeout: 20 })).toBe(1);
  });

  it('takes a stream for answered at its first value, unless it is then cut off', async () => {
    const { call } = await serve(tcp, () => concat(of(NOTE), NEVER));
    await firstValueFrom(call());
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()).then(down), { name: 'first' }));
    await failureOf(
      retry.execute(() => lastValueFrom(call()), { name: 'all', attemptTimeout: 99 }),
    );
    expect(metrics.get('first')?.attempts).toBe(3);
    expect(metrics.get('all')).toMatchObject({ attempts: 1, stopped: { unsafeWrite: 1 } });
  });
});

describe('gRPC only', () => {
  it('sets the native deadline, and keeps an earlier one of the user', async () => {
    const left: number[] = [];
    const handle = (note: unknown, _: unknown, call: any) => {
      left.push(call.getDeadline() - Date.now());
      return note;
    };
    const work = grpcService((await serve(grpc, handle, { root: false })).port);
    const { retry } = await caller();
    for (const own of [60_000, 10_000]) {
      const run = () => work.run(NOTE, new Metadata(), { deadline: Date.now() + own });
      await retry.execute(() => firstValueFrom(run()), { attemptTimeout: '20s' });
    }
    expect(left[0]).toBeGreaterThan(10_000);
    expect(left[0]).toBeLessThanOrEqual(20_001);
    expect(left[1]).toBeLessThanOrEqual(10_001);
  });

  it.each([2 ** 31, 999_999_999_999_999])(
    'sets no native deadline of %d ms, which grpc-js cannot hold',
    async (attemptTimeout) => {
      const { call } = await serve(grpc, (_, __, call) => ({ text: `${call.getDeadline()}` }));
      const { retry } = await caller();
      const reply = await retry.execute(() => firstValueFrom(call()), { attemptTimeout });
      expect(reply).toEqual({ text: 'Infinity' });
    },
  );

  it.each([
    [`${ENVOY_RESET} connection termination`, 1],
    [`${ENVOY_RESET} remote reset`, 1],
    ['upstream request timeout', 1],
    [`${ENVOY_RESET} remote connection failure`, 3],
    [`${ENVOY_RESET} remote refused stream reset`, 3],
    ['no healthy upstream', 3],
  ])('gives a call that a proxy ends with "%s" %d attempt(s)', async (message, attempts) => {
    const handle = () => Promise.reject(new RpcException({ code: 14, message }));
    const { call, runs } = await serve(grpc, handle, { root: false });
    const { retry } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call())));
    expect(runs).toHaveLength(attempts);
  });

  it("ends a handler's retries at the native deadline of a caller without the library", async () => {
    const service = await serve(grpc, (note) =>
      note.text === 'ping'
        ? note
        : service.retry.execute(down, { name: 'work', maxAttempts: Infinity, backoff: 10 }),
    );
    const work = grpcService(service.port);
    await firstValueFrom(work.run({ text: 'ping' }));
    await failureOf(firstValueFrom(work.run(NOTE, { deadline: Date.now() + 300 })));
    await until(() => service.metrics.get('work')?.stopped.deadline === 1);
    expect(service.runs[1].remainingMs).toBeLessThanOrEqual(301);
  });

  it('keeps the deadline of a call that its caller has cancelled', async () => {
    const service = await serve(grpc, () => service.retry.execute(never, { name: 'work' }), {
      root: { propagation: { deadline: 300 } },
      metadata: { providers: [INTERCEPTED] },
    });
    const subscription = service.call().subscribe({ error: () => {} });
    await until(() => service.runs.length === 1);
    subscription.unsubscribe();
    await until(() => service.metrics.get('work')?.stopped.deadline === 1);
  });

  it('lets go of a cancelled stream that has a distant deadline and nothing under way', async () => {
    const intervals = jest.spyOn(globalThis, 'setInterval');
    closeAfterTest({ close: async () => intervals.mockRestore() });
    let look: (() => unknown) | undefined;
    const handle = () =>
      defer(() => ((look = AsyncResource.bind(() => RetryContext.current())), NEVER));
    const work = grpcService((await serve(grpc, handle)).port);
    const metadata = Metadata.fromHttp2Headers({ 'retry-deadline-ms': '999999999999' });
    const subscription = work.watch(NOTE, metadata).subscribe({ error: () => {} });
    await until(() => look);
    subscription.unsubscribe();
    const patience = () => intervals.mock.calls.find(([, ms]) => ms === 60_000)?.[0];
    await until(patience);
    expect(look!()).toBeDefined();
    (patience() as () => void)();
    expect(look!()).toBeUndefined();
  });

  it.each([[[]], [[{ provide: APP_FILTER, useClass: GrpcExceptionFilter }]]])(
    'answers its own errors as DEADLINE_EXCEEDED, and UNAVAILABLE with pushback',
    async (providers) => {
      const limited = { name: 'limited', rateLimit: { limit: 1, per: '1m' } };
      const service = await serve(
        grpc,
        (note) =>
          note.text === 'slow'
            ? service.retry.execute(never, { totalTimeout: 5 })
            : service.retry.execute(async () => note, limited),
        { metadata: { providers } },
      );
      const late = await failureOf(firstValueFrom(service.call({ text: 'slow' })));
      expect(late).toMatchObject({
        code: status.DEADLINE_EXCEEDED,
        details: 'The deadline was exceeded',
      });
      await firstValueFrom(service.call());
      const refused = await failureOf(firstValueFrom(service.call()));
      expect(refused.code).toBe(status.UNAVAILABLE);
      expect(refused.metadata.get('retry-not-allowed')).toEqual(['true']);
      expect(Number(refused.metadata.get('grpc-retry-pushback-ms'))).toBeGreaterThan(30_000);
    },
  );

  it.each([
    ['90000', 'retryAfterTooLong'],
    ['-1', 'retryNotAllowed'],
  ])('heeds a pushback of %s, also when the error is replaced', async (pushback, reason) => {
    const metadata = Metadata.fromHttp2Headers({ 'grpc-retry-pushback-ms': pushback });
    const handle = () => Promise.reject(new RpcException({ code: 14, message: 'no', metadata }));
    const { call } = await serve(grpc, handle, { root: false });
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()).catch(down), { name: 'call' }));
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { [reason]: 1 } });
  });

  it('heeds the flag on DEADLINE_EXCEEDED, also when the error is replaced', async () => {
    const service = await serve(grpc, () => service.retry.execute(never, { attemptTimeout: 5 }));
    const { retry } = await caller();
    const work = () => firstValueFrom(service.call()).catch(down);
    await failureOf(retry.execute(work, { idempotent: true }));
    expect(service.runs).toHaveLength(1);
  });

  it("keeps the user's metadata, interceptors and trailers, and changes none of them", async () => {
    const trailers = Metadata.fromHttp2Headers({ reason: 'stock' });
    let received!: Metadata;
    const service = await serve(grpc, async (_, metadata) => {
      received = metadata;
      await service.retry.execute(down).catch(() => {});
      throw new RpcException(Object.freeze({ code: 14, message: 'no', metadata: trailers }));
    });
    const sign = (options: any, next: any) =>
      new InterceptingCall(next(options), {
        start(metadata, listener, go) {
          const signed = metadata.clone();
          signed.set('token', 'secret');
          setImmediate(() => go(signed, listener));
        },
      });
    const work = grpcService(service.port, { interceptors: [sign] });
    const own = Metadata.fromHttp2Headers({ tenant: 'acme' });
    const { retry } = await caller();
    const error = await failureOf(
      retry.execute(() => firstValueFrom(work.run(NOTE, own)), { attemptTimeout: '20s' }),
    );
    expect(received.getMap()).toMatchObject({ tenant: 'acme', token: 'secret' });
    expect(error.metadata.getMap()).toMatchObject({ reason: 'stock', 'retry-not-allowed': 'true' });
    expect([own.getMap(), trailers.getMap()]).toEqual([{ tenant: 'acme' }, { reason: 'stock' }]);
  });

  it.each([
    ["this call's key", (attempt: AttemptContext) => attempt.idempotencyKey, 3],
    ['a key that changes', (attempt: AttemptContext) => `key-${attempt.attempt}`, 1],
  ])('lets %s decide whether an unanswered call is repeated', async (_, keyOf, attempts) => {
    const { port } = await serve(grpc, (note) => (note.text === 'ping' ? note : never()));
    const work = grpcService(port);
    await firstValueFrom(work.run({ text: 'ping' }));
    const { retry, metrics } = await caller();
    const run = (attempt: AttemptContext) => {
      const metadata = Metadata.fromHttp2Headers({ 'idempotency-key': keyOf(attempt) });
      return firstValueFrom(work.run(NOTE, metadata, { deadline: Date.now() + 50 }));
    };
    await failureOf(retry.execute(run, { name: 'call' }));
    expect(metrics.get('call')?.attempts).toBe(attempts);
  });

  it('cancels the call of a timed-out attempt at the server', async () => {
    let cancelled = false;
    const { port } = await serve(grpc, (note, _, call) => {
      if (note.text === 'ping') return note;
      call.on('cancelled', () => (cancelled = true));
      return NEVER;
    });
    const work = grpcService(port);
    await firstValueFrom(work.run({ text: 'ping' }));
    const { retry } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(work.watch(NOTE)), { attemptTimeout: 200 }));
    await until(() => cancelled);
  });

  it('retries a call that timed out before it had a connection', async () => {
    const sockets: Socket[] = [];
    const mute = createServer((socket) => sockets.push(socket)).listen(0, '127.0.0.1');
    await once(mute, 'listening');
    closeAfterTest({ close: async () => (mute.close(), sockets.forEach((s) => s.destroy())) });
    const call = grpc.connect((mute.address() as AddressInfo).port);
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()), { name: 'a', attemptTimeout: 20 }));
    await failureOf(retry.execute(() => firstValueFrom(call().pipe(timeout(20))), { name: 'b' }));
    expect([metrics.get('a')?.attempts, metrics.get('b')?.attempts]).toEqual([3, 3]);
  });

  it('gives a response stream no native deadline, and frees it at its first value', async () => {
    const handle = (_: unknown, __: unknown, call: any) =>
      of(1, 2).pipe(
        map(() => ({ text: `${call.getDeadline()} ${RetryContext.current() !== undefined}` })),
      );
    const { port, runs } = await serve(grpc, handle);
    const work = grpcService(port);
    const { retry } = await caller();
    const all = () => lastValueFrom(work.watch(NOTE).pipe(toArray()));
    expect(await retry.execute(all, { attemptTimeout: '20s' })).toEqual([
      { text: 'Infinity true' },
      { text: 'Infinity false' },
    ]);
    expect(runs[0].remainingMs).toBeLessThanOrEqual(19_900);
  });

  it.each(['watch', 'collect', 'chat', 'raw', 'rawChat'])(
    'carries the flag up from %s',
    async (method) => {
      const service = await serve(grpc, (stream, callback) => {
        const work = service.retry.execute(down);
        if (method === 'rawChat') return work.catch((error) => stream.emit('error', error));
        return method === 'raw' ? work.catch(callback) : work;
      });
      const work = grpcService(service.port);
      const { retry, metrics } = await caller();
      const run = () => lastValueFrom(work[method](method === 'watch' ? NOTE : of(NOTE)));
      await failureOf(retry.execute(run, { name: 'call' }));
      expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { retryNotAllowed: 1 } });
    },
  );

  /** Sends an empty message with grpc-js alone, and gives the error or null. */
  function plainClient(port: number) {
    const same = (bytes: Buffer) => bytes;
    const Client = makeGenericClientConstructor({}, 'Work');
    const client = new Client(`ipv4:127.0.0.1:${port}`, credentials.createInsecure(), {
      'grpc.enable_http_proxy': 0,
    });
    closeAfterTest({ close: async () => client.close() });
    return (path: string) =>
      new Promise((resolve) => client.makeUnaryRequest(path, same, same, Buffer.alloc(0), resolve));
  }

  it('watches a client that was made with grpc-js alone', async () => {
    const { port, runs } = await serve(grpc, () => NOTE);
    const send = plainClient(port);
    const { retry } = await caller();
    expect(await retry.execute(() => send('/test.Work/Run'), { retryAt: 'here' })).toBeNull();
    expect(runs[0].retryAllowed).toBe(false);
  });

  it.each([
    ['/test.Work/Run', 1],
    ['/opentelemetry.proto.collector.trace.v1.TraceService/Export', 3],
  ])('gives a call that has an RPC to %s under way %d attempt(s)', async (path, attempts) => {
    const send = plainClient((await serve(grpc, () => NOTE)).port);
    const { retry, metrics } = await caller();
    const sent: Promise<unknown>[] = [];
    await failureOf(retry.execute(() => (sent.push(send(path)), down()), { name: 'call' }));
    await Promise.all(sent);
    expect(metrics.get('call')?.attempts).toBe(attempts);
  });

  it('does not let a client behind a proxy switch off retries', async () => {
    const { port, runs } = await serve(grpc, (note) => note);
    const metadata = { 'retry-not-allowed': 'true', 'x-forwarded-for': '8.8.8.8' };
    await firstValueFrom(grpcService(port).run(NOTE, Metadata.fromHttp2Headers(metadata)));
    expect(runs[0].retryAllowed).toBe(true);
  });

  it('asks sendTo about the service, not about the proxy that leads to it', async () => {
    const { port } = await serve(grpc, (note) => note);
    const tunnels: Duplex[] = [];
    const proxy = createHttpServer().listen(0, '127.0.0.1');
    proxy.on('connect', (_, socket) => {
      tunnels.push(socket);
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(socket, connect(port, '127.0.0.1'), socket, () => {});
    });
    await once(proxy, 'listening');
    closeAfterTest({ close: async () => (proxy.close(), tunnels.forEach((t) => t.destroy())) });
    const replaced = jest.replaceProperty(process, 'env', {
      grpc_proxy: `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`,
    });
    const work = grpcService(port, { 'grpc.enable_http_proxy': 1 });
    replaced.restore();

    const asked: string[] = [];
    const { retry } = await caller({ sendTo: (url) => asked.push(url.host) > 0 });
    await retry.execute(() => firstValueFrom(work.run(NOTE)), { retryAt: 'here' });
    expect([tunnels.length, asked]).toEqual([1, [`127.0.0.1:${port}`]]);
  });

  it('runs pipes in the context', async () => {
    const transform = () => ({ text: `${RetryContext.current()?.retryAllowed}` });
    const providers = [{ provide: APP_PIPE, useValue: { transform } }];
    const { call } = await serve(grpc, (note) => note, { metadata: { providers } });
    expect(await firstValueFrom(call())).toEqual({ text: 'true' });
  });
});

describe('patches', () => {
  const clientSide = () => [
    Reflect.get(ClientProxy.prototype, 'send'),
    Reflect.get(ClientProxy.prototype, 'emit'),
    grpcCalls.getInterceptingCall,
  ];
  const all = () => [
    ...clientSide(),
    Reflect.get(NestMicroservice.prototype, 'registerListeners'),
    Reflect.get(BaseRpcExceptionFilter.prototype, 'catch'),
    Reflect.get(RouterExplorer.prototype, 'createCallbackProxy'),
  ];
  const originals = all();

  it('are undone by the last app to close', async () => {
    const [first, second] = [await caller(), await caller()];
    await first.app.close();
    expect(all().filter((member) => originals.includes(member))).toEqual([]);
    await second.app.close();
    expect(all()).toEqual(originals);
  });

  it('are reported where grpc-js has no place for them', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
    closeAfterTest({ close: async () => warn.mockRestore() });
    await (await caller()).app.close();
    expect(warn).not.toHaveBeenCalled();

    const { getInterceptingCall } = grpcCalls;
    Object.assign(grpcCalls, { getInterceptingCall: undefined });
    await caller().finally(() => Object.assign(grpcCalls, { getInterceptingCall }));
    expect(warn.mock.calls).toEqual([[expect.stringContaining('@grpc/grpc-js')]]);
  });

  it('leave clients alone under instrument: false', async () => {
    await caller({ instrument: false });
    expect(clientSide()).toEqual(originals.slice(0, 3));
  });
});

it('keeps 100 requests at 300 from HTTP through gRPC and TCP to HTTP', () =>
  expectChainToHold(async (port) => port));
