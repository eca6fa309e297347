import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { closeAfterTest } from '../support/apps.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
let build: string;

// Under node_modules, from where the library's imports resolve.
beforeAll(async () => {
  const cache = join(root, 'node_modules/.cache');
  mkdirSync(cache, { recursive: true });
  build = mkdtempSync(join(cache, 'idempotency-'));
  writeFileSync(join(build, 'package.json'), '{ "type": "module" }');
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  const flags = ['--noCheck', '--declaration', 'false', '--outDir', build];
  await promisify(execFile)(process.execPath, [
    tsc,
    '-p',
    join(root, 'tsconfig.build.json'),
    ...flags,
  ]);
}, 120_000);

afterAll(() => rmSync(build, { recursive: true }));

export async function startReplica(storeUrl: string, lease: string) {
  const entryPoint = pathToFileURL(join(build, 'idempotency/index.js')).href;
  const child = fork(
    new URL('fixtures/replica.js', import.meta.url),
    [entryPoint, storeUrl, lease],
    { execArgv: [] },
  );
  const exited = once(child, 'exit');
  const kill = () => (child.kill('SIGKILL'), exited);
  closeAfterTest({ close: kill });
  const [url] = await once(child, 'message');
  const replica = {
    pid: child.pid,
    runs: 0,
    began: once(child, 'message'),
    finish: () => child.send('finish'),
    kill,
    async post(key: string) {
      const response = await fetch(url, { method: 'POST', headers: { 'idempotency-key': key } });
      return { status: response.status, text: await response.text() };
    },
  };
  child.on('message', () => replica.runs++);
  return replica;
}
