// Apps that lack optional peers, have old ones, or have just those that a queue needs.
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import { loadLaunchers } from '../../bench/servers.js';
import { checkTypes } from './check-package.js';
import { LEAST, LEAST_BULLMQ_FOR_POSTGRES } from './least-versions.js';

const least = (name) => `${name}@${LEAST[name]}`;
const missing = (name) => `Install it with: npm install ${name}$`;
const tooOld = (name, found, needed = LEAST[name]) =>
  `needs ${name} ${needed} or later, but found ${found}.* npm install ${name}@`;

async function withServer(name, use) {
  const server = await (await loadLaunchers())[name]();
  try {
    await use(server.url);
  } finally {
    await server.stop();
  }
}

/** The tests' launcher, built into the app, whose driver it needs. */
async function startMongoDb(project) {
  const source = fileURLToPath(new URL('../../test/support/mongodb-server.ts', import.meta.url));
  const outfile = project.path('mongodb-server.mjs');
  await build({ entryPoints: [source], outfile, bundle: true, format: 'esm', platform: 'node' });
  return (await import(pathToFileURL(outfile).href)).startMongoDb();
}

export const PEER_CHECKS = {
  async 'Only the required peers, and bundles'(app, { manifest }) {
    await app.create('12');
    await app.runAndBundle(['retries', 'refusals'], {
      refusals: {
        otel: missing('@opentelemetry/api'),
        prometheus: missing('prom-client'),
        terminus: missing('@nestjs/terminus'),
        redis: missing('bullmq'),
      },
    });
    await checkTypes(app.project, manifest);
    await app.project.install('bullmq@6');
    await app.run(['refusals'], {
      refusals: { redis: missing('ioredis'), postgres: missing('pg') },
    });
  },

  async 'Old and prerelease peers, with ioredis 4'(app) {
    await app.create('10', {
      '@grpc/grpc-js': '0.8.1',
      '@nestjs/bullmq': '10',
      '@opentelemetry/api': '1.0.0-rc.3',
      bullmq: '5',
      ioredis: '4',
      pg: '7',
      'prom-client': '13',
    });
    // BullMQ 5 brings an ioredis of its own.
    await withServer('redis', (redis) => app.run(['nest-bullmq'], { backend: { redis } }));
    // Its own peers are those of Nest 9.
    await app.project.install('--legacy-peer-deps', '@nestjs/terminus@10.0.0-beta.0');
    await app.run(['retries', 'refusals'], {
      refusals: {
        otel: tooOld('@opentelemetry/api', 'an older one'),
        prometheus: tooOld('prom-client', '13.'),
        terminus: tooOld('@nestjs/terminus', '10.0.0-beta.0'),
        postgres: tooOld('bullmq', '5.', LEAST_BULLMQ_FOR_POSTGRES),
      },
    });
  },

  // npm also weighs the peers of an optional peer that is absent, and BullMQ 6 asks for newer clients.
  async 'ioredis 4 and node-redis 4, without BullMQ'(app) {
    await app.create('11', { ioredis: '4', redis: '4' });
    await app.run(['retries']);
  },

  async 'Drivers below the least version'(app) {
    await app.create('11', { bullmq: '6', ioredis: '5.0.6', pg: '8.5.1' });
    await app.run(['refusals'], {
      refusals: { redis: tooOld('ioredis', '5.0.6'), postgres: tooOld('pg', '8.5.1') },
    });
    await app.project.install('ioredis@5.3.2');
    await app.project.run('npm', 'uninstall', '--no-audit', '--no-fund', 'pg');
    await app.runAndBundle(['refusals'], { refusals: { redis: tooOld('ioredis', '5.3.2') } });
  },

  async 'BullMQ 5 and @nestjs/bullmq 11, then the least BullMQ'(app) {
    await app.create('11', { bullmq: '5', '@nestjs/bullmq': '11' });
    await withServer('redis', async (redis) => {
      await app.run(['nest-bullmq'], { backend: { redis } });
      await app.runAndBundle(['deferred'], { backend: { redis } });
      await app.project.install(least('bullmq'));
      await app.run(['deferred'], { backend: { redis } });
    });
  },

  async 'Bundles of a queue with only ioredis and of gRPC, then the least of both'(app) {
    await app.create('11', { bullmq: '6', ioredis: '6', '@grpc/grpc-js': '1' });
    await withServer('redis', async (redis) => {
      await app.runAndBundle(['deferred', 'grpc'], { backend: { redis } });
      await app.project.install('bullmq@6.0.0', least('ioredis'), least('@grpc/grpc-js'));
      await app.run(['deferred', 'grpc'], { backend: { redis } });
    });
  },

  async 'Mongoose 8 and 7, with their drivers'(app) {
    await app.create('11', { mongoose: '8' });
    const { url, stop } = await startMongoDb(app.project);
    try {
      await app.run(['mongoose'], { url });
      await app.project.install('mongoose@7');
      await app.run(['mongoose'], { url });
    } finally {
      await stop();
    }
  },

  async 'Bundles with nodemailer, then a nodemailer with no ESM build'(app) {
    await app.create('11', { nodemailer: '11' });
    await app.runAndBundle(['mail']);
    await app.project.install('nodemailer@6');
    await app.runAndBundle(['mail']);
  },

  async 'Bundles of a queue with only pg, then the least pg'(app) {
    await app.create('12', { bullmq: '6', pg: '8' });
    await withServer('postgres', async (postgres) => {
      await app.runAndBundle(['deferred'], { backend: { postgres } });
      await app.project.install(`bullmq@${LEAST_BULLMQ_FOR_POSTGRES}`, least('pg'));
      await app.run(['deferred'], { backend: { postgres } });
    });
  },
};
