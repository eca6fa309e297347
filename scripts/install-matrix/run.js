// Packs the last commit, and installs it into fresh apps outside the checkout.
// It needs the npm registry, and takes each package's newest release within the version given.
// A pattern picks checks by name, and may be followed by another commit to pack:
// npm run test:install -- 'Nest 10|pnpm' HEAD~1
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { CELLS, nameOf } from './cells.js';
import { checkApp } from './check-app.js';
import { checkTarball } from './check-package.js';
import { PEER_CHECKS } from './check-peers.js';
import { Project } from './project.js';
import { ScenarioApp } from './scenario-app.js';
import { Tools } from './tools.js';

const AT_ONCE = 2;
const [pattern = '', commit = 'HEAD'] = process.argv.slice(2);

const checkout = new Project(fileURLToPath(new URL('../..', import.meta.url)));
const workspace = mkdtempSync(join(tmpdir(), 'retryable-install-'));
const project = (name, node) => new Project(join(workspace, name), node);
const clone = project('clone');

async function pack() {
  await checkout.run('git', 'clone', '--quiet', '.', clone.directory);
  await clone.run('git', 'checkout', '--quiet', commit);
  symlinkSync(checkout.path('node_modules'), clone.path('node_modules'));
  const [{ filename, files }] = JSON.parse(await clone.run('npm', 'pack', '--json', '--silent'));
  return {
    sources: { tarball: clone.path(filename), git: `git+${pathToFileURL(clone.directory).href}` },
    files: files.map(({ path }) => path),
    manifest: JSON.parse(clone.read('package.json')),
    readmeExample: /```ts\n(.*?)```/s.exec(clone.read('README.md'))[1],
  };
}

const tools = new Tools(project);

const checks = [
  ...CELLS.map((cell, i) => ({
    name: nameOf(cell),
    check: async (packed) => {
      const node = join(await tools.install('node', cell.node), 'bin/node');
      await checkApp(project(`app-${i}`, node), cell, packed);
    },
  })),
  ...Object.entries(PEER_CHECKS).map(([name, check], i) => ({
    name,
    check: (packed) => check(new ScenarioApp(project(`peers-${i}`), packed), packed),
  })),
  { name: 'Contents, publint and attw', check: (packed) => checkTarball(clone, packed) },
].filter(({ name }) => new RegExp(pattern).test(name));
if (checks.length === 0) throw new Error(`No check has '${pattern}' in its name.`);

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

const packed = { ...(await pack()), tools };
await Promise.all(Array.from({ length: AT_ONCE }, () => work(packed)));
if (process.exitCode) console.error(`The apps are kept in ${workspace}`);
else rmSync(workspace, { recursive: true });
