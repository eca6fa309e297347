import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';

const bin = createRequire(import.meta.url).resolve('typescript/bin/tsc');

/** Runs the compiler, and ends this process if it fails. */
export function tsc(...flags) {
  const { status } = spawnSync(process.execPath, [bin, ...flags], { stdio: 'inherit' });
  if (status !== 0) process.exit(1);
}
