import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';

const [program] = buildSync({
  entryPoints: [fileURLToPath(new URL('full-store.ts', import.meta.url))],
  bundle: true,
  packages: 'external',
  platform: 'node',
  format: 'esm',
  target: 'node20',
  write: false,
}).outputFiles;

/** In a process of its own: a test worker frees what earlier specs have left between the two readings. */
function shareWhenFull(filledWith: string): number {
  const args = ['--expose-gc', '--input-type=module', '-', filledWith];
  return Number(execFileSync(process.execPath, args, { input: program.text, timeout: 25_000 }));
}

it('stays within maxBytes with results that hold a €, and replays them', () => {
  expect(shareWhenFull('results')).toBeCloseTo(1, 1);
});

it.each(['tiny records', 'long ids', 'slices'])('stays within maxBytes with %s', (filledWith) => {
  const share = shareWhenFull(filledWith);
  expect(share).toBeGreaterThan(0.5);
  expect(share).toBeLessThan(1.02);
});
