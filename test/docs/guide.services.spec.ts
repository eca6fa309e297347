import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { startPostgres } from '../support/postgres-server.js';
import type { TestServer } from '../support/server-process.js';

/** Inside the package, so that the guide's files find the built library by its name. */
const FOLDER = '.cache/guide';
const FILES = /as\s`([\w./]+)`:\n\n```\w+\n(.*?)```/gs;

let postgres: TestServer;

async function node(...args: string[]): Promise<string> {
  const env = { ...process.env, DATABASE_URL: postgres.url };
  return (await promisify(execFile)(process.execPath, args, { cwd: FOLDER, env })).stdout;
}

beforeAll(async () => {
  postgres = await startPostgres();
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(join(FOLDER, 'src'), { recursive: true });
  for (const [, name, text] of readFileSync('docs/guide.md', 'utf8').matchAll(FILES)) {
    writeFileSync(join(FOLDER, name), text);
  }
  await node(resolve('node_modules/typescript/bin/tsc'));
}, 120_000);

afterAll(() => postgres.stop());

it("runs the guide's first retry as it is printed", async () => {
  const output = await node('dist/first.js');
  expect(output.match(/retrying in/g)).toHaveLength(2);
  expect(output).toContain('250');
});

it("passes the guide's test of its checkout", async () => {
  expect(await node('--test', '--test-reporter=tap', 'checkout.test.js')).toContain('# pass 1\n');
});

it("keeps the guide's checkout up when the database drops its idle connections", async () => {
  const script = `
    import { NestFactory } from '@nestjs/core';
    import { AppModule, db } from './dist/checkout.js';

    const app = await NestFactory.create(AppModule, { logger: false });
    await app.listen(0, '127.0.0.1');
    const url = (await app.getUrl()) + '/checkout';
    const headers = { 'Content-Type': 'application/json', 'Idempotency-Key': 'dropped' };
    // With no CHARGE_URL this fails, but it leaves the store's pool an idle connection.
    await (await fetch(url, { method: 'POST', headers, body: '{"cents":1}' })).text();

    const [idle, admin] = [await db.connect(), await db.connect()];
    idle.release();
    const dropped = new Promise((resolve) => db.once('remove', resolve));
    await admin.query(
      "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
    );
    admin.release();
    await dropped;
    console.log((await db.query("SELECT 'still up' AS state")).rows[0].state);
    await app.close();
  `;
  expect(await node('--input-type=module', '--eval', script)).toContain('still up');
}, 30_000);
