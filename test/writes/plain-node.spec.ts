import { build } from 'esbuild';
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { closeAll } from '../classify/loopback.js';
import { startMailServer } from './mail-server.js';

// Jest loads modules in its own way, so what depends on Node's way runs in a process of its own.

const root = fileURLToPath(new URL('../..', import.meta.url));
const node = (args: string[], cwd: string) => promisify(execFile)(process.execPath, args, { cwd });
let directory: string;

function write(path: string, text: string): string {
  mkdirSync(dirname(join(directory, path)), { recursive: true });
  writeFileSync(join(directory, path), text);
  return join(directory, path);
}

// A private build, so that the tests neither need dist/ nor disturb it.
beforeAll(async () => {
  directory = mkdtempSync(join(tmpdir(), 'retryable-plain-node-'));
  symlinkSync(join(root, 'node_modules'), join(directory, 'node_modules'));
  const built = 'apps/node_modules/nestjs-retryable';
  write(`${built}/package.json`, readFileSync(join(root, 'package.json'), 'utf8'));
  write(`${built}/dist/cjs/package.json`, '{ "type": "commonjs" }');
  const tsc = ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json', '--noCheck'];
  const compile = (format: string, ...flags: string[]) =>
    node(
      [
        ...tsc,
        '--declaration',
        'false',
        '--outDir',
        join(directory, built, 'dist', format),
        ...flags,
      ],
      root,
    );
  await Promise.all([
    compile('esm'),
    compile('cjs', '--module', 'commonjs', '--moduleResolution', 'bundler'),
  ]);
}, 120_000);
afterEach(closeAll);
afterAll(() => rmSync(directory, { recursive: true }));

let apps = 0;

/** Two apps in one process, of which the first calls `work` and then fails. Gives the main script. */
function writeApp({ format = 'mjs', head = '', work = '', dependencies = {} }) {
  const load = (names: string, from: string) =>
    format === 'mjs' ? `import ${names} from '${from}';` : `const ${names} = require('${from}');`;
  write(`apps/${++apps}/package.json`, JSON.stringify({ dependencies }));
  return write(
    `apps/${apps}/dist/main.${format}`,
    `${load('{ NestFactory }', '@nestjs/core')}
    ${load('{ RetryModule, RetryService }', 'nestjs-retryable')}
    ${head}
    const warnings = [];
    const logger = { log() {}, error() {}, warn: (line) => warnings.push(line) };
    const start = () => NestFactory.createApplicationContext(
      { module: class App {}, imports: [RetryModule.forRoot()] }, { logger });
    start().then(async (app) => {
      await start();
      const retry = app.get(RetryService);
      const unwatched = retry.instruments().filter(({ state }) => state === 'unwatched');
      const result = { warnings: [...warnings], unwatched: unwatched.map(({ name }) => name), attempts: 0 };
      const call = async () => { result.attempts++; ${work}; throw new Error('down'); };
      await retry.execute(call, { backoff: 1 }).catch(() => {});
      console.log(JSON.stringify(result));
    });`,
  );
}

const run = async (main: string) => JSON.parse((await node([main], directory)).stdout);

/** With the library and `packages` inside it. */
async function bundle(main: string, packages: string[]): Promise<string> {
  const outfile = join(dirname(main), 'bundle.cjs');
  const inside = ['nestjs-retryable', ...packages];
  const setup = (plugin: any) =>
    plugin.onResolve({ filter: /^[^./]/ }, ({ path, importer }: any) => {
      const isDrivers = importer.includes('node_modules') && !importer.startsWith(directory);
      return isDrivers || inside.includes(path.split('/')[0]) ? undefined : { external: true };
    });
  const plugins = [{ name: 'only-some', setup }];
  await build({
    entryPoints: [main],
    outfile,
    plugins,
    bundle: true,
    minify: true,
    keepNames: true,
    platform: 'node',
    logLevel: 'error',
  });
  return outfile;
}

describe('nodemailer is watched', () => {
  const IMPORT = "import nodemailer from 'nodemailer';";
  const REQUIRE = "const nodemailer = require('nodemailer');";

  it.each([
    ['under ESM', 'mjs', IMPORT],
    ['under CommonJS', 'cjs', REQUIRE],
    [
      'when an ESM app requires it late',
      'mjs',
      "import { createRequire } from 'node:module';",
      "createRequire(import.meta.url)('nodemailer')",
    ],
    ['inside a bundle', 'mjs', IMPORT],
  ])('%s', async (...[name, format, head, nodemailer = 'nodemailer']) => {
    const { port, received } = await startMailServer();
    const work = `await ${nodemailer}.createTransport({ host: '127.0.0.1', port: ${port} })
      .sendMail({ from: 'shop@example.test', to: 'buyer@example.test', text: 'Paid' })`;
    const main = writeApp({ format, head, work });
    const result = await run(name.includes('bundle') ? await bundle(main, ['nodemailer']) : main);
    expect(result).toEqual({ attempts: 1, warnings: [], unwatched: [] });
    expect(received).toHaveLength(1);
  });
});

describe('a driver that cannot be watched', () => {
  it("is named once if it is in the app's dependencies, or loaded", async () => {
    write('apps/node_modules/tedious/index.js', '');
    const dependencies = { postgres: '^3.4.0', '@prisma/client': '^6.1.0', pg: '^8.0.0' };
    const { warnings, unwatched } = await run(
      writeApp({ dependencies, head: "import 'tedious';" }),
    );
    expect(unwatched).toEqual(['postgres', 'tedious', "Prisma's engine"]);
    expect(warnings).toHaveLength(3);
    expect(warnings[0]).toMatch(
      /^Cannot watch postgres: .* may be repeated.* idempotent: false.*markWrite/,
    );
  });

  it.each([
    { '@prisma/client': '^7.0.0' },
    { '@prisma/client': '^6.1.0', '@prisma/adapter-pg': '^6.1.0' },
  ])('is not named if it is merely installed, nor is %j', async (dependencies) => {
    expect(await run(writeApp({ dependencies }))).toMatchObject({ warnings: [], unwatched: [] });
  });

  it('is found in a minified bundle, also one that is not the main script', async () => {
    const packages = ['pg', 'mongodb', 'postgres'];
    const head = packages.map(
      (name, n) => `import * as d${n} from '${name}'; globalThis.d${n} = d${n};`,
    );
    const handler = await bundle(writeApp({ head: head.join('') }), packages);
    const { warnings, unwatched } = await run(
      write('runtime.cjs', `require(${JSON.stringify(handler)});`),
    );
    expect(unwatched).toEqual(packages);
    expect(warnings[0]).toMatch(/^Cannot watch pg: it is inside a bundle.* Keep it external/);
  });

  it('is not one that a bundle keeps external', async () => {
    const main = await bundle(writeApp({ head: "import 'pg';", dependencies: { pg: '8' } }), []);
    expect(await run(main)).toMatchObject({ warnings: [], unwatched: [] });
  });
});
