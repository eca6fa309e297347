// Builds both module formats: a Nest 10 or 11 app's jest loads only CommonJS, a Nest 12 app's only ESM.
import { rmSync, writeFileSync } from 'node:fs';
import { markImportsOptional } from './optional-imports.js';
import { tsc } from './tsc.js';

const compile = (...flags) => tsc('-p', 'tsconfig.build.json', ...flags);

rmSync('dist', { recursive: true, force: true });
compile();
// Checked just above. A check for CommonJS would refuse `with { type: 'json' }`, which it rightly drops.
compile(
  '--module',
  'commonjs',
  '--moduleResolution',
  'bundler',
  '--outDir',
  'dist/cjs',
  '--noCheck',
);
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
markImportsOptional('dist');
