import type { TestContext } from 'node:test';
import type { ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Adapter } from './adapter.js';

/** Starts an app on a free loopback port, until the test ends. */
export async function serve(t: TestContext, metadata: ModuleMetadata) {
  const module = { module: class App {}, ...metadata };
  const app = await NestFactory.create(module, new Adapter(), {
    logger: false,
    abortOnError: false,
    forceCloseConnections: true,
  });
  await app.listen(0, '127.0.0.1');
  t.after(() => app.close());
  return { app, url: await app.getUrl() };
}
