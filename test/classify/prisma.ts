import { execFile } from 'node:child_process';
import { mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { closeLater } from './loopback.js';

const require = createRequire(import.meta.url);

/** A generated Prisma client for the tables `account` and `entry`, on the adapter that fits the URL. */
export async function viaPrisma(url: string, pool?: object) {
  const isMysql = url.startsWith('mysql');
  const directory = mkdtempSync(join(tmpdir(), 'retryable-prisma-'));
  closeLater(() => rmSync(directory, { recursive: true }));
  symlinkSync(realpathSync('node_modules'), join(directory, 'node_modules'));
  writeFileSync(
    join(directory, 'schema.prisma'),
    `generator client {
      provider = "prisma-client-js"
      output = "./client"
    }
    datasource db {
      provider = "${isMysql ? 'mysql' : 'postgresql'}"
    }
    model account {
      id Int @id
      balance Int
    }
    model entry {
      id Int @id @default(autoincrement())
      tag String
    }`,
  );
  await promisify(execFile)(process.execPath, ['node_modules/prisma/build/index.js', 'generate'], {
    cwd: directory,
    // The CLI would download its engine for migrations, which `generate` does not use.
    env: { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: '/bin/false' },
  });
  const Adapter = isMysql
    ? require('@prisma/adapter-mariadb').PrismaMariaDb
    : require('@prisma/adapter-pg').PrismaPg;
  const { PrismaClient } = require(join(directory, 'client'));
  const client = new PrismaClient({ adapter: new Adapter(pool ?? url) });
  closeLater(() => client.$disconnect());
  return client;
}
