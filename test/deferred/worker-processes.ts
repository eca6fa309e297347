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
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const root = fileURLToPath(new URL('../..', import.meta.url));
const children: ChildProcess[] = [];
let directory: string;

// A private build, so that the tests neither need dist/ nor disturb it.
beforeAll(async () => {
  directory = mkdtempSync(join(tmpdir(), 'retryable-worker-'));
  symlinkSync(join(root, 'node_modules'), join(directory, 'node_modules'));
  copyFileSync(join(root, 'package.json'), join(directory, 'package.json'));
  copyFileSync(join(root, 'test/deferred/worker-process.js'), join(directory, 'worker.js'));
  const tsc = ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json', '--noCheck'];
  const output = ['--declaration', 'false', '--outDir', join(directory, 'dist/esm')];
  await promisify(execFile)(process.execPath, [...tsc, ...output], { cwd: root });
}, 120_000);

afterEach(() => children.splice(0).forEach((child) => child.kill('SIGKILL')));
afterAll(() => rmSync(directory, { recursive: true }));

/** Starts worker-process.js, which is killed when the test ends. */
export function startWorker(module: object, ordersUrl?: string) {
  const child = fork(join(directory, 'worker.js'), [JSON.stringify({ module, ordersUrl })], {
    execArgv: ['--expose-gc'],
  });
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

/** What a worker prints as it fails in an installation that lacks one package. */
export async function startWorkerWithout(missing: string, module: object): Promise<string> {
  const installation = join(mkdtempSync(`${directory}-`), 'app');
  const packages = join(installation, 'node_modules');
  cpSync(directory, installation, {
    recursive: true,
    filter: (path) => !path.endsWith('node_modules'),
  });
  mkdirSync(packages);
  for (const name of readdirSync(join(root, 'node_modules'))) {
    if (name !== missing) symlinkSync(join(root, 'node_modules', name), join(packages, name));
  }
  const args = [join(installation, 'worker.js'), JSON.stringify({ module })];
  const { stderr } = await promisify(execFile)(process.execPath, args).catch((failure) => failure);
  rmSync(join(installation, '..'), { recursive: true });
  return stderr;
}
