// Packs the last commit, and installs it into fresh apps outside the checkout.
// An argument picks the checks whose name contains it: npm run test:install -- 'Nest 10'
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { CELLS, nameOf } from './cells.js';
import { checkApp } from './check-app.js';
import { checkBareApp, checkTarball } from './check-package.js';
import { Project } from './project.js';

const AT_ONCE = 2;

const checkout = new Project(fileURLToPath(new URL('../..', import.meta.url)));
const workspace = mkdtempSync(join(tmpdir(), 'retryable-install-'));
const project = (name, node) => new Project(join(workspace, name), node);
const clone = project('clone');

async function pack() {
  await checkout.run('git', 'clone', '--quiet', '.', clone.directory);
  symlinkSync(checkout.path('node_modules'), clone.path('node_modules'));
  const [{ filename, files }] = JSON.parse(await clone.run('npm', 'pack', '--json', '--silent'));
  return {
    sources: { tarball: clone.path(filename), git: `git+${pathToFileURL(clone.directory).href}` },
    files: files.map(({ path }) => path),
    manifest: JSON.parse(clone.read('package.json')),
    readmeExample: /```ts\n(.*?)```/s.exec(clone.read('README.md'))[1],
  };
}

const nodes = new Map();

function nodeOf(version) {
  const install = async (holder) => {
    holder.write('package.json', { private: true, allowScripts: { node: true } });
    await holder.install(`node@${version}`);
    return holder.path('node_modules/node/bin/node');
  };
  if (!nodes.has(version)) nodes.set(version, install(project(`node-${version}`)));
  return nodes.get(version);
}

const checks = [
  ...CELLS.map((cell, i) => ({
    name: nameOf(cell),
    check: async (packed) => checkApp(project(`app-${i}`, await nodeOf(cell.node)), cell, packed),
  })),
  { name: 'Only the required peers', check: (packed) => checkBareApp(project('bare'), packed) },
  { name: 'Contents, publint and attw', check: (packed) => checkTarball(clone, packed) },
].filter(({ name }) => name.includes(process.argv[2] ?? ''));
if (checks.length === 0) throw new Error(`No check has '${process.argv[2]}' in its name.`);

async function work(packed) {
  for (let next; (next = checks.shift());) {
    const { name, check } = next;
    const startedAt = performance.now();
    try {
      await check(packed);
      console.log(`ok      ${name} (${Math.round((performance.now() - startedAt) / 1000)} s)`);
    } catch (error) {
      console.error(`FAILED  ${name}\n${error.message}`);
      process.exitCode = 1;
    }
  }
}

const packed = await pack();
await Promise.all(Array.from({ length: AT_ONCE }, () => work(packed)));
if (process.exitCode) console.error(`The apps are kept in ${workspace}`);
else rmSync(workspace, { recursive: true });
