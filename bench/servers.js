// The tests' own launchers, which start throwaway servers on loopback. They are TypeScript.
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

const SERVERS = ['redis', 'postgres', 'mariadb', 'mongodb', 'rabbitmq', 'nats'];
const HELPERS = ['free-port', 'server-process', 'faulty-proxy'];

export async function loadLaunchers() {
  const { default: ts } = await import('typescript');
  const directory = mkdtempSync(join(tmpdir(), 'retryable-bench-'));
  symlinkSync(
    fileURLToPath(new URL('../node_modules', import.meta.url)),
    join(directory, 'node_modules'),
  );
  writeFileSync(join(directory, 'package.json'), '{ "type": "module" }');
  for (const name of [...HELPERS, ...SERVERS.map((each) => `${each}-server`)]) {
    const source = readFileSync(new URL(`../test/support/${name}.ts`, import.meta.url), 'utf8');
    writeFileSync(
      join(directory, `${name}.js`),
      ts.transpile(source, { target: 'ES2022', module: 'ES2022' }),
    );
  }
  const load = (name) => import(pathToFileURL(join(directory, name)).href);
  const { startRedis } = await load('redis-server.js');
  const { startPostgres } = await load('postgres-server.js');
  const { startMariaDb } = await load('mariadb-server.js');
  const { startMongoDb } = await load('mongodb-server.js');
  const { startRabbitMq } = await load('rabbitmq-server.js');
  const { startNats } = await load('nats-server.js');
  const { startFaultyProxy } = await load('faulty-proxy.js');
  rmSync(directory, { recursive: true });
  return {
    redis: startRedis,
    postgres: startPostgres,
    mariadb: startMariaDb,
    mongodb: startMongoDb,
    rabbitmq: startRabbitMq,
    nats: startNats,
    faultyProxy: startFaultyProxy,
  };
}
