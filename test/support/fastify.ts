import { createRequire } from 'node:module';
import { jest } from '@jest/globals';

// Two of Fastify's plugins require an ES module, which jest cannot do before Node 24. Express has
// earlier versions of the same packages, as CommonJS.
for (const [plugin, name] of [
  ['@fastify/middie', 'path-to-regexp'],
  ['light-my-request', 'cookie'],
]) {
  const fromPlugin = createRequire(createRequire(import.meta.url).resolve(plugin));
  jest.doMock(fromPlugin.resolve(name), () => jest.requireActual(name));
}

export const { FastifyAdapter } = await import('@nestjs/platform-fastify');
