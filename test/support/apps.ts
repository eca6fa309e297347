import type { ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  RetryMetricsService,
  RetryModule,
  RetryService,
  type RetryModuleOptions,
} from 'nestjs-retryable';

const open: { close(): Promise<unknown> }[] = [];

afterEach(async () => {
  for (const app of open.splice(0)) await app.close();
});

/** Closes an app or server when the test ends. */
export function closeAfterTest<T extends { close(): Promise<unknown> }>(app: T): T {
  open.push(app);
  return app;
}

/** Starts an app without a server, which is closed when the test ends. */
export async function boot(metadata: ModuleMetadata = {}, options?: RetryModuleOptions) {
  const imports = [RetryModule.forRoot(options), ...(metadata.imports ?? [])];
  const app = closeAfterTest(await Test.createTestingModule({ ...metadata, imports }).compile());
  await app.init();
  return { app, metrics: app.get(RetryMetricsService), retry: app.get(RetryService) };
}
