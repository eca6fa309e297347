import assert from 'node:assert/strict';
import { dependenciesOf } from './cells.js';

/** Sets up an app as Nest's own template for that version would, then builds, runs and tests it. */
export async function checkApp(app, cell, { sources, readmeExample }) {
  const esm = cell.format === 'ESM';
  app.copyFixture('app');
  app.write('src/readme.ts', readmeExample);
  const type = esm ? 'module' : 'commonjs';
  app.write('package.json', { private: true, type, dependencies: dependenciesOf(cell) });
  app.write('tsconfig.json', tsconfig(cell));
  app.write('.swcrc', swcrc(esm));
  await app.install(sources[cell.from]);
  assert.match(await app.run('node', '--version'), new RegExp(`^v${cell.node}\\.`));

  if (cell.compiler === 'tsc') await app.run('tsc');
  else await app.run('swc', 'src', '--out-dir', 'dist', '--strip-leading-paths');
  await app.run('node', '--test-reporter=spec', 'dist/main.js');
  await app.run('node', 'both-builds.mjs');
  await (cell.runner === 'jest' ? runJest(app, cell, esm) : app.run('vitest', 'run'));
}

function runJest(app, { compiler }, esm) {
  app.write('jest.config.json', {
    roots: ['src'],
    transform: { '\\.ts$': compiler === 'SWC' ? '@swc/jest' : ['ts-jest', { useESM: esm }] },
    extensionsToTreatAsEsm: esm ? ['.ts'] : [],
    moduleNameMapper: { '^(\\./.*)\\.js$': '$1' },
  });
  const flags = esm ? ['--experimental-vm-modules'] : [];
  return app.run('node', ...flags, 'node_modules/jest/bin/jest.js', '--runInBand');
}

function tsconfig({ nest }) {
  return {
    compilerOptions: {
      // Under 'commonjs', TypeScript 5 does not read a package's exports map.
      module: nest === 10 ? 'commonjs' : 'nodenext',
      target: nest === 10 ? 'ES2021' : 'ES2023',
      strict: true,
      isolatedModules: true,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
      skipLibCheck: true,
      types: ['node'],
      rootDir: 'src',
      outDir: 'dist',
    },
    include: ['src'],
    exclude: ['**/*.spec.ts'],
  };
}

function swcrc(esm) {
  return {
    module: { type: esm ? 'es6' : 'commonjs' },
    jsc: {
      target: 'es2022',
      parser: { syntax: 'typescript', decorators: true },
      transform: { legacyDecorator: true, decoratorMetadata: true, useDefineForClassFields: false },
      keepClassNames: true,
    },
  };
}
