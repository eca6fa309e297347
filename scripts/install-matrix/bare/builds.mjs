import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { NestFactory } from '@nestjs/core';

/** Loads an entry point from the ESM build, and from the CommonJS build. */
export const loaders = [(entry) => import(entry), createRequire(import.meta.url)];

export function start(imports) {
  const options = { logger: false, abortOnError: false };
  return NestFactory.createApplicationContext({ module: class App {}, imports }, options);
}

export async function assertAsksFor(peer, load, module) {
  const { RetryModule } = await load('nestjs-retryable');
  const advice = new RegExp(`Install it with: npm install ${peer}$`);
  await assert.rejects(start([RetryModule.forRoot(), module]), { message: advice });
}
