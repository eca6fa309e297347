import { fork, type ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import type { Settings } from './services/service.js';

export type Service = 'payments' | 'orders' | 'ledger';

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const children: ChildProcess[] = [];
let directory: string;

// Each service is one file with the library, which shortens each of its many starts.
beforeAll(async () => {
  directory = mkdtempSync(join(tmpdir(), 'retryable-crash-'));
  symlinkSync(pathOf('../../node_modules'), join(directory, 'node_modules'));
  await build({
    entryPoints: ['payments', 'orders', 'ledger'].map((name) => pathOf(`services/${name}.ts`)),
    tsconfig: pathOf('../../tsconfig.json'),
    bundle: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    outdir: directory,
    outExtension: { '.js': '.mjs' },
  });
});

afterEach(() => children.splice(0).forEach((child) => child.kill('SIGKILL')));
afterAll(() => rmSync(directory, { recursive: true }));

export const newSocket = () => join(directory, randomUUID().slice(0, 8));

/** Loads a service, which serves from `start()` on, and is killed when the test ends. */
export function load(service: Service, settings: Settings) {
  const child = fork(join(directory, `${service}.mjs`), [JSON.stringify(settings)], {
    execArgv: [],
  });
  children.push(child);
  const exited = once(child, 'exit').then(([code, signal]) => code ?? signal);
  const hasSaid = (what: string, times: number) =>
    new Promise<void>((resolve) =>
      child.on('message', (message) => message === what && --times === 0 && resolve()),
    );
  return {
    /** Gives the exit code, or the signal. */
    exited,
    start() {
      child.send('start');
      return Promise.race([hasSaid('listening', 1), exited]);
    },
    hasBegun: (transactions: number) => hasSaid('transaction', transactions),
    kill: () => child.kill('SIGKILL'),
  };
}
