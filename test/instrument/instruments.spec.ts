import { ClientUnaryCallImpl } from '@grpc/grpc-js/build/src/call.js';
import grpcCalls from '@grpc/grpc-js/build/src/client-interceptors.js';
import { ResolvingCall } from '@grpc/grpc-js/build/src/resolving-call.js';
import { jest } from '@jest/globals';
import { Controller, Get, Logger, Scope } from '@nestjs/common';
import { RouterExplorer } from '@nestjs/core/router/router-explorer.js';
import { Module as ModuleNode } from '@nestjs/core/injector/module.js';
import {
  BaseRpcExceptionFilter,
  ClientProxy,
  ClientTCP,
  NestMicroservice,
} from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import http from 'node:http';
import http2 from 'node:http2';
import { Duplex, Readable } from 'node:stream';
import { runInThisContext } from 'node:vm';
import { RetryContext, RetryModule, RetryService } from 'nestjs-retryable';
import { firstValueFrom } from 'rxjs';
import * as undici from 'undici';
import { boot, closeAfterTest } from '../support/apps.js';
import { createApp, serve } from './http-server/http-app.js';
import { callee } from './http-client/callee.js';
import { clients } from './http-client/clients.js';
import { grpc, NOTE, serve as serveRpc, tcp } from './rpc/services.js';

Logger.overrideLogger(false);

let warnings: unknown[];
beforeEach(() => {
  warnings = [];
  const warn = jest.spyOn(Logger.prototype, 'warn');
  warn.mockImplementation((line) => void warnings.push(line));
  closeAfterTest({ close: async () => warn.mockRestore() });
});

/** Runs `work` while a property is as `changed` says, or else missing. */
async function withChanged<T>(
  holder: object,
  key: PropertyKey,
  work: () => Promise<T>,
  changed: PropertyDescriptor = { value: undefined },
): Promise<T> {
  const own = Object.getOwnPropertyDescriptor(holder, key);
  Object.defineProperty(holder, key, { ...(!own && { configurable: true }), ...changed });
  try {
    return await work();
  } finally {
    if (own) Object.defineProperty(holder, key, own);
    else Reflect.deleteProperty(holder, key);
  }
}

const named = (retry: RetryService, state: string) =>
  retry.instruments().flatMap((each) => (each.state === state ? [each.name] : []));

/** That instrument alone has failed, and one line of the log says why and what is lost. */
function expectFailure(retry: RetryService, name: string, reason: string, lost: string) {
  const failed = retry.instruments().filter(({ state }) => state === 'failed');
  expect(failed).toEqual([
    {
      name,
      state: 'failed',
      reason: expect.stringContaining(reason),
      lost: expect.stringContaining(lost),
    },
  ]);
  expect(warnings).toEqual([`Cannot instrument ${name}: ${failed[0].reason}. ${failed[0].lost}`]);
}

function http2Sessions(): object {
  const createConnection = () => new Duplex({ read() {}, write: (_, __, done) => done() });
  const session = http2.connect('http://localhost', { createConnection });
  session.on('error', () => {}).destroy();
  return Object.getPrototypeOf(session);
}

/** Installed, but not loaded by these tests. */
const DRIVERS = 'pg mysql2 Prisma MikroORM mongodb ioredis node-redis bullmq'.split(' ');
const CLIENTS = [
  'undici',
  'fetch',
  'node:http',
  'node:http2',
  'node:stream',
  'node:module',
  '@grpc/grpc-js',
  '@nestjs/microservices clients',
];
const SERVERS = '@nestjs/microservices servers';

@Controller()
class Look {
  @Get()
  look() {
    return `attempt ${RetryContext.current()?.attempt}`;
  }
}

describe('with every package as it should be', () => {
  it.each([
    ['express', 'fastify'],
    ['fastify', 'express'],
  ] as const)('on %s, all are active but %s, and nothing is logged', async (platform, other) => {
    const providers = [{ provide: 'scoped', scope: Scope.REQUEST, useFactory: () => ({}) }];
    const retry = (await createApp({ platform, providers })).get(RetryService);
    expect(retry.instruments().filter(({ state }) => state !== 'active')).toEqual(
      [...DRIVERS, other].map((name) => ({ name, state: 'absent' })),
    );
    expect(named(retry, 'active')).toEqual(expect.arrayContaining([...CLIENTS, SERVERS, platform]));
    expect(warnings).toEqual([]);
  });

  it('instrument: false switches off the clients of that app alone', async () => {
    const [on, off] = [await boot(), await boot({}, { propagation: { instrument: false } })];
    expect(named(off.retry, 'switchedOff')).toEqual([
      ...CLIENTS,
      ...DRIVERS.filter((name) => name !== 'Prisma'),
      'nodemailer',
    ]);
    expect(off.retry.instruments()[0].lost).toContain('writes may be repeated');
    expect(named(off.retry, 'active')).toContain(SERVERS);
    expect(named(on.retry, 'active')).toEqual(expect.arrayContaining(CLIENTS));
    expect(warnings).toEqual([]);
  });

  it('a process with no fetch logs nothing', async () => {
    const { retry } = await withChanged(globalThis, 'fetch', boot);
    expect(named(retry, 'absent')).toContain('fetch');
    expect(warnings).toEqual([]);
  });
});

describe('the app starts, and says what is lost', () => {
  const undiciBase = Object.getPrototypeOf(undici.Agent.prototype);

  it.each<[string, string, object, string]>([
    ['node:http', 'addRequest', http.Agent.prototype, 'writes may be repeated'],
    ['node:http', '_storeHeader', http.ClientRequest.prototype, 'no flag or deadline'],
    ['node:http2', 'request', http2Sessions(), 'writes may be repeated'],
    ['undici', 'dispatch', undiciBase, 'writes may be repeated'],
    ['@grpc/grpc-js', 'getInterceptingCall', grpcCalls, 'may be sent again'],
    ['@nestjs/microservices clients', 'send', ClientProxy.prototype, 'send a message'],
    ['@nestjs/microservices clients', 'emit', ClientProxy.prototype, 'an event again'],
    ['@nestjs/microservices clients', 'publish', ClientTCP.prototype, 'no flag or deadline'],
    [SERVERS, 'registerListeners', NestMicroservice.prototype, "caller's flag and deadline"],
    [SERVERS, 'catch', BaseRpcExceptionFilter.prototype, 'gRPC status'],
    ['Nest routes', 'createCallbackProxy', RouterExplorer.prototype, 'does not come back'],
  ])('when %s has no %s', async (name, method, holder, lost) => {
    const { retry } = await withChanged(holder, method, boot);
    expectFailure(retry, name, method, lost);
    expect(await retry.execute(() => 'ran')).toBe('ran');
  });

  it('when node:stream has no resume', async () => {
    const resume = Reflect.get(Readable.prototype, 'resume');
    // Node's own streams cannot do without it.
    const get = function (this: object) {
      return this === Readable.prototype ? undefined : resume;
    };
    const { retry } = await withChanged(Readable.prototype, 'resume', boot, { get });
    expectFailure(retry, 'node:stream', 'resume', 'what is left of a stream');
  });

  it('when a loaded undici has no base class that it knows', async () => {
    const closed = Object.getOwnPropertyDescriptor(undiciBase, 'closed')!;
    delete undiciBase.closed;
    const { retry } = await boot().finally(() =>
      Object.defineProperty(undiciBase, 'closed', closed),
    );
    expectFailure(retry, 'undici', 'base class', 'writes may be repeated');
  });

  it('when fetch has no default dispatcher', async () => {
    const keys = [1, 2].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
    const realms = new Set([globalThis, runInThisContext('globalThis')]);
    let start: () => ReturnType<typeof boot> = boot;
    for (const realm of realms) {
      for (const key of keys.filter((each) => realm[each])) {
        const inner = start;
        start = () => withChanged(realm, key, inner);
      }
    }
    expectFailure((await start()).retry, 'fetch', 'default dispatcher', 'no flag or deadline');
  });

  it("when Nest's modules have a distance that cannot be set", async () => {
    const distance = Object.getOwnPropertyDescriptor(ModuleNode.prototype, 'distance')!;
    // Nest sets distances itself while it scans, which is before the options are read.
    const useFactory = () => {
      Object.defineProperty(ModuleNode.prototype, 'distance', { ...distance, set: undefined });
      return {};
    };
    const imports = [RetryModule.forRootAsync({ useFactory })];
    const compile = () => Test.createTestingModule({ imports }).compile();
    const app = await withChanged(ModuleNode.prototype, 'distance', compile, distance);
    await closeAfterTest(app).init();
    expectFailure(app.get(RetryService), 'Nest module order', 'distance', 'hold up the shutdown');
  });

  it('when Express has no handle, and the route opens the context', async () => {
    let restore!: () => void;
    const prepare = (app) => {
      const express = app.getHttpAdapter().getInstance();
      const { handle } = express;
      express.handle = undefined;
      restore = () => (express.handle = handle);
    };
    const { app, url } = await serve({ controllers: [Look], prepare });
    restore();
    expectFailure(app.get(RetryService), 'express', 'handle', 'Middleware runs outside');
    expect(await (await fetch(url)).text()).toBe('attempt 1');
  });

  it('when Fastify has renamed its hooks, and its public hook opens the context', async () => {
    const prepare = (app) => {
      const adapter = app.getHttpAdapter();
      const renamed = new Proxy(adapter.getInstance(), {
        ownKeys: (fastify) =>
          Reflect.ownKeys(fastify).filter((key) => String(key) !== 'Symbol(fastify.hooks)'),
      });
      adapter.getInstance = () => renamed;
    };
    const options = { propagation: { mount: 'middleware' } } as const;
    const { app, url } = await serve({
      platform: 'fastify',
      controllers: [Look],
      options,
      prepare,
    });
    expectFailure(app.get(RetryService), 'fastify', 'onRequest hooks', 'Middleware runs outside');
    expect(await (await fetch(url)).text()).toBe('attempt 1');
  });

  it("when a microservice's own server has no getHandlers", async () => {
    const beforeListen = (microservice) => (microservice.serverInstance.getHandlers = undefined);
    const { retry, call } = await serveRpc(tcp, (note) => note, { beforeListen });
    expectFailure(retry, SERVERS, 'getHandlers', "caller's flag and deadline");
    expect(await firstValueFrom(call())).toEqual(NOTE);
  });
});

it('reports a shape that shows only in use, once, and lets the calls through', async () => {
  const { retry, call } = await serveRpc(grpc, (note) => note);
  const work = () => retry.execute(() => firstValueFrom(call()));
  // Nest cancels each call that has ended, which grpc-js would do by the method's new name.
  const cancel = jest.spyOn(ClientUnaryCallImpl.prototype, 'cancel').mockReturnValue();
  closeAfterTest({ close: async () => cancel.mockRestore() });
  await withChanged(ResolvingCall.prototype, 'cancelWithStatus', async () => {
    expect([await work(), await work()]).toEqual([NOTE, NOTE]);
  });
  expectFailure(retry, '@grpc/grpc-js', 'cancelWithStatus', 'may be sent again');
});

it('keeps the other clients working, logs once for two apps, and recovers with the next', async () => {
  const bootTwo = async () => [await boot(), await boot()];
  const apps = await withChanged(http.Agent.prototype, 'addRequest', bootTwo);
  for (const { retry } of apps) expectFailure(retry, 'node:http', 'addRequest', 'no flag');

  const { url, deadlines } = await callee();
  await apps[0].retry.execute(() => clients.fetch(url), { attemptTimeout: '1m' });
  expect(deadlines()).toEqual([expect.any(String)]);

  for (const { app } of apps) await app.close();
  expect(named((await boot()).retry, 'failed')).toEqual([]);
});
