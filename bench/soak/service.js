import { HttpModule } from '@nestjs/axios';
import { Controller, Get, Inject, Post, Req, Res } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from '../../dist/esm/idempotency/index.js';
import { library } from '../calls/app.js';
import { countingProvider } from './client.js';
import { decorate } from './decorate.js';

const { RetryMetricsService, RetryModule } = library;
const ADAPTERS = {
  express: () => new ExpressAdapter(),
  fastify: () => new FastifyAdapter({ forceCloseConnections: true }),
};

const ROUTES = {
  read: [Get('read/:id')],
  unkeyed: [Post('unkeyed/:id')],
  keyed: [Post('keyed/:id'), Idempotent()],
};
export const KINDS = Object.keys(ROUTES);

/** Waits from a service's start until it closes. */
const Sleeper = countingProvider('Sleeper', { backoff: '1h' }, async () => {
  throw new Error('not yet');
});

function controllerFor(provider, handle) {
  class Routes {}
  const { prototype } = Routes;
  for (const [kind, decorators] of Object.entries(ROUTES)) {
    prototype[kind] = function (request, response) {
      return handle(kind, Number(request.params.id), response.raw ?? response, this.provider);
    };
    Req()(prototype, kind, 0);
    Res({ passthrough: true })(prototype, kind, 1);
    decorate(prototype, kind, decorators);
  }
  Inject(provider)(prototype, 'provider');
  Controller()(Routes);
  return Routes;
}

/** A Nest app on a loopback port, which can be closed and started again. */
export class Service {
  port = 0;
  /** Outlives a restart, as Redis would. */
  store = new MemoryIdempotencyStore();

  /** `handle(kind, id, response, provider)` answers each request. */
  constructor({ platform, propagation }, provider, handle) {
    this.newAdapter = ADAPTERS[platform];
    this.root = {
      module: class App {},
      imports: [
        HttpModule,
        RetryModule.forRoot({ propagation }),
        IdempotencyModule.forRoot({ store: this.store, scope: 'shared', ttl: '5s' }),
      ],
      providers: [provider, Sleeper],
      controllers: [controllerFor(provider, handle)],
    };
  }

  get listening() {
    return this.app.getHttpServer().listening;
  }

  async start() {
    const adapter = this.newAdapter();
    this.app = await NestFactory.create(this.root, adapter, {
      logger: false,
      forceCloseConnections: true,
    });
    await this.app.listen(this.port, '127.0.0.1');
    this.port = this.app.getHttpServer().address().port;
    this.app
      .get(Sleeper)
      .call()
      .catch(() => {});
  }

  /** Gives a function that reads the closed app's metrics, and its providers' own counts. */
  async close() {
    const metrics = this.app.get(RetryMetricsService);
    const counts = this.root.providers.map((type) => [
      `${type.name}.run`,
      this.app.get(type).counts,
    ]);
    await this.app.close();
    return () => ({ snapshot: metrics.snapshot(), counts });
  }
}
