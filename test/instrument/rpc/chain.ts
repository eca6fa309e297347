import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Controller, Get, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientsModule, type ClientGrpc } from '@nestjs/microservices';
import { Retryable, RetryContext, RetryModule } from 'nestjs-retryable';
import { firstValueFrom } from 'rxjs';
import { closeAfterTest } from '../../support/apps.js';
import { grpc, NO_WAITS, serve, tcp, type Note } from './services.js';

/** Gives the port to use for a service that listens on `port`. */
export type Route = (port: number, protocol: 'http' | 'grpc' | 'tcp') => Promise<number>;

/** HTTP -> gRPC -> TCP -> HTTP, with three attempts at each hop and a last service that is dead. */
export async function expectChainToHold(route: Route) {
  const received: { id: string; remainingMs: number }[] = [];
  const dead = createServer((request, response) => {
    const remainingMs = Number(request.headers['retry-deadline-ms']);
    received.push({ id: request.url!.slice(1), remainingMs });
    response.writeHead(503).end();
  }).listen(0, '127.0.0.1');
  await once(dead, 'listening');
  closeAfterTest({ close: async () => dead.close().closeAllConnections() });
  const deadPort = await route((dead.address() as AddressInfo).port, 'http');

  const third = await serve(tcp, ({ text }: Note) =>
    third.retry.execute(async () => {
      const response = await fetch(`http://127.0.0.1:${deadPort}/${text}`);
      throw new Error(`The last service said ${response.status} ${await response.text()}`);
    }),
  );
  const callThird = tcp.connect(await route(third.port, 'tcp'));
  const second = await serve(grpc, (note: Note) =>
    second.retry.execute(() => firstValueFrom(callThird(note))),
  );

  const atEdge: number[] = [];
  @Controller()
  class Edge {
    constructor(@Inject('second') private readonly client: ClientGrpc) {}

    @Get()
    @Retryable()
    get() {
      const id = atEdge.push(RetryContext.current()!.remainingMs!) - 1;
      return firstValueFrom(this.client.getService<any>('Work').run({ text: String(id) }));
    }
  }
  @Module({
    imports: [
      RetryModule.forRoot({ ...NO_WAITS, propagation: { deadline: '25s' } }),
      ClientsModule.register([
        { name: 'second', ...grpc.options(await route(second.port, 'grpc')) },
      ]),
    ],
    controllers: [Edge],
  })
  class EdgeModule {}
  const edge = closeAfterTest(await NestFactory.create(EdgeModule, { logger: false }));
  await edge.listen(0, '127.0.0.1');
  const edgePort = await route(edge.getHttpServer().address().port, 'http');

  const responses = await Promise.all(
    Array.from({ length: 100 }, async () => {
      const response = await fetch(`http://127.0.0.1:${edgePort}/`);
      await response.arrayBuffer();
      return [response.status, response.headers.get('retry-not-allowed')];
    }),
  );

  expect(responses).toEqual(Array.from({ length: 100 }, () => [500, 'true']));
  const counts = [atEdge, second.runs, third.runs, received].map((hop) => hop.length);
  expect(counts).toEqual([100, 100, 100, 300]);
  atEdge.forEach((first, id) => {
    const left = [
      first,
      second.runs.find(({ note }) => note.text === String(id))!.remainingMs!,
      third.runs.find(({ note }) => note.text === String(id))!.remainingMs!,
      received.find((request) => request.id === String(id))!.remainingMs,
    ];
    for (const hop of [1, 2, 3]) expect(left[hop]).toBeLessThanOrEqual(left[hop - 1] - 100);
    expect(left[3]).toBeGreaterThan(0);
  });
}
