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
