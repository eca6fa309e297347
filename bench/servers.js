// The tests' own launchers, which start throwaway servers on loopback. They are TypeScript.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

export async function loadLaunchers() {
  const { default: ts } = await import('typescript');
  const directory = mkdtempSync(join(tmpdir(), 'retryable-bench-'));
  writeFileSync(join(directory, 'package.json'), '{ "type": "module" }');
  for (const name of ['free-port', 'server-process', 'redis-server', 'postgres-server']) {
    const source = readFileSync(new URL(`../test/support/${name}.ts`, import.meta.url), 'utf8');
    writeFileSync(
      join(directory, `${name}.js`),
      ts.transpile(source, { target: 'ES2022', module: 'ES2022' }),
    );
  }
  const load = (name) => import(pathToFileURL(join(directory, name)).href);
  const { startRedis } = await load('redis-server.js');
  const { startPostgres } = await load('postgres-server.js');
  rmSync(directory, { recursive: true });
  return { redis: startRedis, postgres: startPostgres };
}
