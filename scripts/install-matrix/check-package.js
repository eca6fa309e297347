import assert from 'node:assert/strict';

const FOR_USERS =
  /^(dist\/(esm|cjs)\/.+\.(js|d\.ts)|docs\/[\w-]+\.(md|svg|txt|yml)|(dist\/cjs\/)?package\.json|(README|CHANGELOG)\.md|LICENSE)$/;

export async function checkTarball(clone, { sources, files, manifest }) {
  assert.deepEqual(
    files.filter((file) => !FOR_USERS.test(file)),
    [],
  );
  assert.ok(files.includes('CHANGELOG.md'), 'The tarball has no changelog.');
  assert.ok(files.includes('docs/why-not-retried.md'), 'The log points to a page that it lacks.');
  const { peerDependencies, peerDependenciesMeta } = manifest;
  const required = Object.keys(peerDependencies).filter((name) => !peerDependenciesMeta[name]);
  assert.deepEqual(required, ['@nestjs/common', '@nestjs/core', 'reflect-metadata', 'rxjs']);
  // With any other range, npm refuses an app that has a prerelease, or a major that is yet to come.
  for (const name in peerDependenciesMeta) assert.equal(peerDependencies[name], '*', name);
  await clone.run('publint', 'run', '--strict', sources.tarball);
  await clone.run('attw', sources.tarball);
}

/** The declarations must compile in an app that has none of the optional peers. */
export async function checkTypes(app, { exports }) {
  await app.install('typescript@~6.0', '@types/node@20');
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
}
