import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { BadGatewayException, Controller, Get, Res } from '@nestjs/common';
import { RetryService, type ExecuteOptions, type RetryModuleOptions } from 'nestjs-retryable';
import { closeAfterTest } from '../../support/apps.js';
import { platforms, serve } from './http-app.js';

export interface Arrival {
  flagged: boolean;
  deadlineMs: number | undefined;
}

export interface Hop {
  /** The options of its call to the next service, or `false` for a plain request. */
  retry?: ExecuteOptions | false;
  options?: RetryModuleOptions;
  /** Drops the connection in place of each error response. */
  drops?: boolean;
}

export const down: RequestListener = (_, response) => void response.writeHead(500).end();
export const hanging: RequestListener = () => {};

function noting(arrivals: Arrival[]): RequestListener {
  return ({ headers }) => {
    const deadline = headers['retry-deadline-ms'];
    arrivals.push({
      flagged: headers['retry-not-allowed'] === 'true',
      deadlineMs: deadline === undefined ? undefined : Number(deadline),
    });
  };
}

/** Real services, on Express and Fastify in turn, in front of a plain server that does `last`. */
export async function startChain(hops: Hop[], last: RequestListener) {
  const arrivals: Arrival[][] = [[]];
  const server = createServer(noting(arrivals[0])).on('request', last).listen(0, '127.0.0.1');
  closeAfterTest({ close: async () => server.close().closeAllConnections() });
  await once(server, 'listening');
  let url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

  for (const [index, hop] of [...hops.entries()].reverse()) {
    const { app, url: own } = await serve({
      platform: platforms[index % 2],
      options: { defaults: { backoff: 1 }, ...hop.options },
      controllers: [relayTo(url, hop)],
    });
    arrivals.unshift([]);
    app.getHttpServer().on('request', noting(arrivals[0]));
    url = own;
  }

  async function call(headers: Record<string, string> = {}) {
    const response = await fetch(url, { headers });
    const flagged = response.headers.has('retry-not-allowed');
    return { status: response.status, flagged, body: await response.text() };
  }
  return { call, arrivals, counts: () => arrivals.map(({ length }) => length) };
}

function relayTo(url: string, { retry = {}, drops }: Hop) {
  async function ask() {
    const response = await fetch(url);
    const body = await response.text();
    if (!response.ok) throw new Error(`Answered ${response.status}`);
    return body;
  }

  @Controller()
  class Relay {
    constructor(private readonly retries: RetryService) {}

    @Get()
    async relay(@Res({ passthrough: true }) response: any) {
      try {
        return await (retry ? this.retries.execute(ask, retry) : ask());
      } catch (error: any) {
        if (drops) (response.raw ?? response).destroy();
        throw error.statusCode ? error : new BadGatewayException();
      }
    }
  }
  return Relay;
}
