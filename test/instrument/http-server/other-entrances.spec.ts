import { once } from 'node:events';
import { ServerResponse } from 'node:http';
import { ApolloDriver } from '@nestjs/apollo';
import {
  Controller,
  Get,
  Injectable,
  NotFoundException,
  Req,
  Res,
  Sse,
  UseInterceptors,
} from '@nestjs/common';
import { ExternalContextCreator } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { WsAdapter } from '@nestjs/platform-ws';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { DeadlineExceededError, RetryContextInterceptor } from 'nestjs-retryable';
import { concatMap, range, startWith } from 'rxjs';
import { WebSocket, WebSocketServer } from 'ws';
import { sleep } from '../../support/fake-time.js';
import { createApp, platforms, serve, until } from './http-app.js';
import { Probe, UNBOUND } from './probe.js';

const headers = { 'retry-not-allowed': 'true', 'retry-deadline-ms': '3600000' };

it('gives GraphQL resolvers the context of their request', async () => {
  @Resolver()
  class Fields {
    constructor(private readonly probe: Probe) {}

    @Query()
    outcome() {
      return this.probe.run();
    }
  }
  const typeDefs = 'type Query { outcome: String }';
  const { url } = await serve({
    imports: [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs, playground: false })],
    providers: [Fields, Probe],
  });
  const query = async (more = {}) => {
    const response = await fetch(`${url}/graphql`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', ...more },
      body: JSON.stringify({ query: '{ outcome }' }),
    });
    expect(response.headers.has('retry-not-allowed')).toBe(false);
    return ((await response.json()) as any).data.outcome;
  };

  expect(await query(headers)).toBe('attempts: 1, deadline: true, allowed: false');
  expect(await query()).toBe(UNBOUND);
});

it.each(platforms)('frees server-sent events from their request, on %s', async (platform) => {
  @Controller()
  class Events {
    constructor(private readonly probe: Probe) {}

    @Sse()
    events() {
      const later = async () => {
        await until(() => opened);
        return { data: await this.probe.run() };
      };
      return range(2).pipe(concatMap(later), startWith({ data: 'open' }));
    }
  }
  let opened = false;
  const { url } = await serve({ platform, controllers: [Events], providers: [Probe] });

  const response = await fetch(url, { headers });
  opened = true;

  const data = (await response.text()).match(/(?<=data: ).*/g);
  expect(data).toEqual(['open', UNBOUND, UNBOUND]);
});

it.each(platforms)(
  'lets a handler of server-sent events refuse with a status, on %s',
  async (platform) => {
    @Controller()
    class Events {
      @Sse()
      async events() {
        await sleep(20);
        throw new NotFoundException();
      }
    }
    const { url } = await serve({ platform, controllers: [Events] });

    expect((await fetch(url)).status).toBe(404);
  },
);

it("leaves alone the handlers of other packages, which Nest calls 'http' by default", async () => {
  @Injectable()
  class Consumer {
    echo(message: string) {
      return message;
    }

    @UseInterceptors(new RetryContextInterceptor())
    fail() {
      throw new DeadlineExceededError();
    }
  }
  const app = await createApp({ providers: [Consumer] });
  const consumer = app.get(Consumer);
  const handler = (name: keyof Consumer) =>
    app.get(ExternalContextCreator).create(consumer, consumer[name] as never, name);

  expect(await handler('echo')('hello')).toBe('hello');
  await expect(handler('fail')('hello')).rejects.toBeInstanceOf(DeadlineExceededError);
});

it.each(platforms)(
  'gives no context to an upgrade that goes through a route, on %s',
  async (platform) => {
    @Controller()
    class Upgrades {
      constructor(private readonly probe: Probe) {}

      @Get()
      upgrade(@Req() wrapped: any, @Res() _response: unknown) {
        const request = wrapped.raw ?? wrapped;
        const server = new WebSocketServer({ noServer: true });
        server.handleUpgrade(request, request.socket, Buffer.alloc(0), async (socket) =>
          socket.send(await this.probe.run()),
        );
      }
    }
    const { app, port } = await serve({ platform, controllers: [Upgrades], providers: [Probe] });
    // As express-ws and @fastify/websocket do.
    const server = app.getHttpServer();
    server.on('upgrade', (request) => server.emit('request', request, new ServerResponse(request)));

    const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers });
    const [message] = await once(socket, 'message');
    socket.terminate();

    expect(String(message)).toBe(UNBOUND);
  },
);

it('gives each WebSocket message a clean context', async () => {
  @WebSocketGateway()
  class Gateway {
    constructor(private readonly probe: Probe) {}

    @SubscribeMessage('probe')
    handle() {
      return this.probe.run();
    }
  }
  const { port } = await serve({
    providers: [Gateway, Probe],
    prepare: (app) => app.useWebSocketAdapter(new WsAdapter(app)),
  });
  const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers });
  await once(socket, 'open');

  for (let message = 0; message < 2; message++) {
    socket.send(JSON.stringify({ event: 'probe' }));
    expect(JSON.parse(String((await once(socket, 'message'))[0]))).toBe(UNBOUND);
  }
  socket.terminate();
});

it('gives each run of a cron job a clean context, even if a request started the job', async () => {
  const outcomes: string[] = [];
  @Injectable()
  class Jobs {
    constructor(private readonly probe: Probe) {}

    @Cron('* * * * * *', { name: 'probe', disabled: true })
    async tick() {
      outcomes.push(await this.probe.run());
    }
  }
  @Controller()
  class Starter {
    constructor(private readonly scheduler: SchedulerRegistry) {}

    @Get()
    start() {
      this.scheduler.getCronJob('probe').start();
    }
  }
  const { url } = await serve({
    imports: [ScheduleModule.forRoot()],
    controllers: [Starter],
    providers: [Jobs, Probe],
  });

  await fetch(url, { headers });

  await until(() => outcomes.length >= 2);
  expect(outcomes.slice(0, 2)).toEqual([UNBOUND, UNBOUND]);
});
