import { mkdtempSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

const { MongoClient }: typeof import('mongodb') = createRequire(import.meta.url)('mongodb');

/** A replica set of one, since transactions and retryable writes need a set. Fail points are on. */
export async function startMongoDb(): Promise<TestServer> {
  const port = await freePort();
  const directory = mkdtempSync(join(tmpdir(), 'retryable-mongodb-'));
  const server = await startServerProcess({
    url: `mongodb://127.0.0.1:${port}/test?directConnection=true`,
    port,
    directory,
    command: 'mongod',
    args: [
      `--dbpath=${directory}`,
      '--bind_ip=127.0.0.1',
      `--port=${port}`,
      '--nounixsocket',
      '--replSet=test',
      '--wiredTigerCacheSizeGB=0.25',
      '--setParameter=enableTestCommands=1',
    ],
    ready: /Waiting for connections/,
    crashSignal: 'SIGKILL',
    install: 'micromamba create -p DIR -c conda-forge mongodb, and put DIR/bin on PATH',
  });
  await electPrimary(server).catch(async (error: unknown) => {
    await server.stop();
    throw error;
  });
  return server;
}

async function electPrimary({ url, port }: TestServer): Promise<void> {
  const client = new MongoClient(url);
  const admin = client.db('admin');
  try {
    const members = [{ _id: 0, host: `127.0.0.1:${port}` }];
    await admin.command({ replSetInitiate: { _id: 'test', members } });
    for (let tries = 0; tries < 600; tries++) {
      if ((await admin.command({ hello: 1 })).isWritablePrimary) return;
      await sleep(50);
    }
    throw new Error('MongoDB elected no primary');
  } finally {
    await client.close();
  }
}
