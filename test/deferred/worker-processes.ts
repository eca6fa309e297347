import { execFile, fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import {
  copyFileSync,
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { hasPostgresBackend } from './real-backends.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
const children: ChildProcess[] = [];
let directory: string;

/** For a package: the one to install in its place, a version for it to claim, or null for none. */
type Changes = Record<string, string | { version: string } | null>;

function install(app: string, changes: Changes) {
  mkdirSync(join(app, 'node_modules'));
  for (const name of readdirSync(join(root, 'node_modules'))) {
    const change = name in changes ? changes[name] : name;
    const path = join(app, 'node_modules', name);
    if (typeof change === 'string') symlinkSync(join(root, 'node_modules', change), path);
    else if (change) {
      mkdirSync(path);
      const main = createRequire(import.meta.url).resolve(name);
      writeFileSync(join(path, 'index.js'), `module.exports = require(${JSON.stringify(main)});`);
      writeFileSync(join(path, 'package.json'), JSON.stringify({ name, ...change }));
    }
  }
}

// A private build, so that the tests neither need dist/ nor disturb it.
beforeAll(async () => {
  directory = mkdtempSync(join(tmpdir(), 'retryable-worker-'));
  install(directory, { bullmq: hasPostgresBackend ? 'bullmq' : 'bullmq5' });
  copyFileSync(join(root, 'package.json'), join(directory, 'package.json'));
  copyFileSync(join(root, 'test/deferred/worker-process.js'), join(directory, 'worker.js'));
  const tsc = ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json', '--noCheck'];
  const output = ['--declaration', 'false', '--outDir', join(directory, 'dist/esm')];
  await promisify(execFile)(process.execPath, [...tsc, ...output], { cwd: root });
}, 120_000);

afterEach(() => children.splice(0).forEach((child) => child.kill('SIGKILL')));
afterAll(() => rmSync(directory, { recursive: true }));

/** Starts worker-process.js, which is killed when the test ends. */
export function startWorker(module: object, ordersUrl?: string, policy?: object) {
  const child = fork(
    join(directory, 'worker.js'),
    [JSON.stringify({ module, ordersUrl, policy })],
    {
      execArgv: ['--expose-gc'],
    },
  );
  children.push(child);
  const exited = once(child, 'exit').then(([code, signal]) => code ?? signal);
  return {
    exited,
    started: Promise.race([once(child, 'message'), exited]),
    kill: () => child.kill('SIGKILL'),
    /** Closes the app, and gives the exit code once the process has nothing left to wait for. */
    close: () => (child.send('close'), exited),
    heapUsed: () => (child.send('heap'), once(child, 'message').then(([bytes]) => bytes as number)),
  };
}

/** Starts a worker in an installation of its own. Gives 'started', or what it printed as it failed. */
export async function startWorkerWith(changes: Changes, module: object): Promise<string> {
  const app = mkdtempSync(join(directory, '..', 'retryable-installation-'));
  cpSync(directory, app, { recursive: true, filter: (path) => !path.endsWith('node_modules') });
  install(app, changes);
  const child = fork(join(app, 'worker.js'), [JSON.stringify({ module })], {
    execArgv: [],
    silent: true,
  });
  children.push(child);
  const started = once(child, 'message').then(([message]) => message as string);
  const outcome = await Promise.race([started, text(child.stderr!)]);
  rmSync(app, { recursive: true });
  return outcome;
}
