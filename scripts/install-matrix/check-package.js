import assert from 'node:assert/strict';

const FOR_USERS =
  /^(dist\/(esm|cjs)\/.+\.(js|d\.ts)|(dist\/cjs\/)?package\.json|README\.md|LICENSE)$/;

export async function checkTarball(clone, { sources, files }) {
  assert.deepEqual(
    files.filter((file) => !FOR_USERS.test(file)),
    [],
  );
  await clone.run('publint', 'run', '--strict', sources.tarball);
  await clone.run('attw', sources.tarball);
}

/** An app with the four required peers, and none of the optional ones. */
export async function checkBareApp(app, { sources, manifest }) {
  const { peerDependencies, peerDependenciesMeta, exports } = manifest;
  const required = Object.keys(peerDependencies).filter((name) => !peerDependenciesMeta[name]);
  assert.deepEqual(required, ['@nestjs/common', '@nestjs/core', 'reflect-metadata', 'rxjs']);
  app.copyFixture('bare');
  app.write('package.json', { private: true });
  await app.install(sources.tarball, ...required, 'typescript@~6.0', '@types/node@20');
  await app.run('node', 'without-peers.mjs');

  // The options and the queue of ./deferred have BullMQ's own types.
  const entries = Object.keys(exports).filter(
    (entry) => !['./deferred', './package.json'].includes(entry),
  );
  const imports = entries.map(
    (entry, i) => `export * as entry${i} from 'nestjs-retryable${entry.slice(1)}';`,
  );
  const files = ['types.mts', 'types.cts'];
  for (const file of files) app.write(file, imports.join('\n'));
  const compilerOptions = {
    module: 'nodenext',
    strict: true,
    skipLibCheck: false,
    noEmit: true,
    types: ['node'],
  };
  app.write('tsconfig.json', { compilerOptions, files });
  await app.run('tsc');

  await app.install('bullmq@6');
  await app.run('node', 'without-drivers.mjs');
}
