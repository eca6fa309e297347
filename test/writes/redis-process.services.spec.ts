import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';

// These run the built package, since jest loads modules in a way of its own.
const program = fileURLToPath(new URL('redis-process.cjs', import.meta.url));

let server: TestServer;
beforeAll(async () => {
  server = await startRedis();
});
afterAll(() => server.stop());

it.each([
  ['esm', 'before'],
  ['esm', 'after'],
  ['commonjs', 'before'],
  ['commonjs', 'after'],
])('watches the drivers that an app in %s loads %s it starts', async (format, when) => {
  const args = [program, format, when, server.url];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 25_000 });

  expect(JSON.parse(stdout)).toEqual({
    loadedAtStart: when === 'before',
    attempts: { read: 3, ioredis: 1, nodeRedis: 1, bullmq: 1 },
  });
});
