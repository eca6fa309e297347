import type { AddressInfo } from 'node:net';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { Test } from '@nestjs/testing';
import { RetryModule, type RetryModuleOptions } from 'nestjs-retryable';
import { closeAfterTest } from '../../support/apps.js';
import { FastifyAdapter } from '../../support/fastify.js';

export const platforms = ['express', 'fastify'] as const;
export type Platform = (typeof platforms)[number];

export interface AppPlan extends ModuleMetadata {
  platform?: Platform;
  /** `false` leaves out RetryModule. */
  options?: RetryModuleOptions | false;
  /** Runs before the app is initialised. */
  prepare?: (app: INestApplication) => unknown;
}

/** Initialises an HTTP app, which is closed when the test ends. */
export async function createApp({ platform, options, prepare, ...metadata }: AppPlan) {
  const root = options === false ? [] : [RetryModule.forRoot(options)];
  const imports = [...root, ...(metadata.imports ?? [])];
  const module = await Test.createTestingModule({ ...metadata, imports }).compile();
  const adapter =
    platform === 'fastify'
      ? new FastifyAdapter({ forceCloseConnections: true })
      : new ExpressAdapter();
  const app = module.createNestApplication(adapter, { logger: false, forceCloseConnections: true });
  closeAfterTest(app);
  // Until then, Nest 10's Fastify adapter takes no middleware.
  if (Reflect.get(globalThis, 'NEST_MAJOR') === 10) await adapter.init();
  await prepare?.(app);
  return app.init();
}

/** The same, listening on loopback. */
export async function serve(plan: AppPlan) {
  const app = await createApp(plan);
  await app.listen({ port: 0, host: '127.0.0.1', backlog: 2048 } as never);
  const { port } = app.getHttpServer().address() as AddressInfo;
  return { app, port, url: `http://127.0.0.1:${port}` };
}

/** Resolves once `holds` does. */
export async function until(holds: () => unknown) {
  for (let tries = 0; !holds(); tries++) {
    if (tries === 4000) throw new Error(`Never held: ${holds.toString()}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}
