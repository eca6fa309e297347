import { execFile } from 'node:child_process';
import {
  copyFileSync,
  mkdtempSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { useDatabase } from './database.js';

// Jest has a module loader of its own, so only a plain process shows that drivers are found.

const node = (...args: string[]) => promisify(execFile)(process.execPath, args);
let directory: string;

// A private build, so that the tests neither need dist/ nor disturb it.
beforeAll(async () => {
  directory = mkdtempSync(join(tmpdir(), 'retryable-sql-'));
  symlinkSync(realpathSync('node_modules'), join(directory, 'node_modules'));
  writeFileSync(join(directory, 'package.json'), '{ "type": "module" }');
  copyFileSync('test/writes/sql/plain-app.js', join(directory, 'app.js'));
  const tsc = ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json', '--noCheck'];
  const build = (format: string, ...flags: string[]) =>
    node(...tsc, '--declaration', 'false', '--outDir', join(directory, format), ...flags);
  await Promise.all([
    build('esm'),
    build('cjs', '--module', 'commonjs', '--moduleResolution', 'bundler'),
  ]);
  writeFileSync(join(directory, 'cjs/package.json'), '{ "type": "commonjs" }');
}, 120_000);
afterAll(() => rmSync(directory, { recursive: true }));

describe.each(['postgres', 'mysql'] as const)('the driver of %s', (dialect) => {
  const database = useDatabase(dialect);

  it.each([
    ['esm', 'before', 'active'],
    ['esm', 'after', 'absent'],
    ['cjs', 'before', 'active'],
    ['cjs', 'after', 'absent'],
  ])('is watched under %s if it is loaded %s start-up', async (format, when, atStartUp) => {
    const { stdout } = await node(join(directory, 'app.js'), format, when, database.server.url);
    const states = [atStartUp, 'active'];
    expect(JSON.parse(stdout)).toEqual({ states, write: 1, read: 3, rolledBack: 3 });
    expect(await database.tags()).toEqual(['order']);
  });
});
