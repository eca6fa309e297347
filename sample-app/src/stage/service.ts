import type { IncomingMessage, Server } from 'node:http';
import type { DynamicModule, INestApplication, LogLevel, Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

export interface Service {
  name: string;
  app: INestApplication<Server>;
  url: string;
  /** Every request that has reached its server. */
  arrivals: Arrival[];
}

export interface Arrival {
  /** On the clock of `performance.now()`. */
  at: number;
  deadlineMs: number | undefined;
}

export interface ServiceOptions {
  logger?: LogLevel[];
  /** Runs before the app starts to listen. */
  prepare?: (app: INestApplication<Server>) => void;
}

/** Starts a Nest app on a free loopback port. */
export async function startService(
  name: string,
  module: Type | DynamicModule,
  { logger = ['error'], prepare }: ServiceOptions = {},
): Promise<Service> {
  const app = await NestFactory.create<INestApplication<Server>>(module, {
    logger,
    forceCloseConnections: true,
  });
  const arrivals: Arrival[] = [];
  app.getHttpServer().prependListener('request', ({ headers }: IncomingMessage) => {
    const deadline = headers['retry-deadline-ms'];
    arrivals.push({ at: performance.now(), deadlineMs: deadline ? Number(deadline) : undefined });
  });
  // A request that races the closing of an idle connection would be lost, and spoil the counts.
  app.getHttpServer().keepAliveTimeout = 120_000;
  prepare?.(app);
  await app.listen(0, '127.0.0.1');
  return { name, app, url: await app.getUrl(), arrivals };
}

export async function stop(...services: Service[]): Promise<void> {
  for (const { app } of services) await app.close();
}
