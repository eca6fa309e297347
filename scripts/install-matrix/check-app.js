import assert from 'node:assert/strict';
import { join } from 'node:path';
import { dependenciesOf } from './cells.js';

/** Sets up an app as Nest's own template for that version would, then builds, runs and tests it. */
export async function checkApp(app, cell, { sources, readmeExample, tools }) {
  const esm = cell.format === 'ESM';
  app.copyFixture('app');
  app.write('src/readme.ts', readmeExample);
  const adapter = `{ ${cell.platform}Adapter as Adapter }`;
  app.write(
    'src/adapter.ts',
    `export ${adapter} from '@nestjs/platform-${cell.platform.toLowerCase()}';`,
  );
  const type = esm ? 'module' : 'commonjs';
  app.write('package.json', { private: true, type, dependencies: dependenciesOf(cell) });
  app.write('tsconfig.json', tsconfig(cell));
  app.write('.swcrc', swcrc(esm));
  const install = cell.installer === 'pnpm' ? await strictPnpm(app, tools) : app.install.bind(app);
  await install(sources[cell.from]);
  assert.match(await app.run('node', '--version'), new RegExp(`^v${cell.node}\\.`));

  if (cell.compiler === 'tsc') await app.run('tsc');
  else await app.run('swc', 'src', '--out-dir', 'dist', '--strip-leading-paths');
  await app.run('node', '--test-reporter=spec', 'dist/main.js');
  await app.run('node', 'both-builds.mjs');
  // Too old for a queue, as src/peers.spec.ts expects.
  await install('bullmq@4');
  await (cell.runner === 'jest' ? runJest(app, cell, esm) : app.run('vitest', 'run'));
}

/** A package then sees only what it declares, and a peer outside its range fails the install. */
async function strictPnpm(app, tools) {
  const pnpm = join(await tools.install('pnpm', 12), '../.bin/pnpm');
  // JSON is YAML too.
  app.write('pnpm-workspace.yaml', {
    hoist: false,
    autoInstallPeers: false,
    strictPeerDependencies: true,
    ignoreScripts: true,
  });
  return (spec) => app.run(pnpm, 'add', spec);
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
