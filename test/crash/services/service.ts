// What the services share. Each is a process of its own, whose argument is its settings as JSON.
import 'reflect-metadata';
import { once } from 'node:events';
import { renameSync } from 'node:fs';
import type { Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { joinTransaction } from 'nestjs-retryable/transaction';
import pg from 'pg';

export interface Settings {
  databaseUrl: string;
  socket?: string;
  ordersSocket?: string;
  /** A consumer's: the options of its microservice, and its dependency. */
  server?: object;
  ratesUrl?: string;
  /** Whether the job, or the record, is a part of the transaction. */
  joins: boolean;
  /** It kills itself as soon as it has made this many commits that wrote. */
  diesAtCommit?: number;
}

export const settings: Settings = JSON.parse(process.argv[2]);
const pool = new pg.Pool({ connectionString: settings.databaseUrl });
let commits = 0;

/** `work` says whether it wrote. */
export async function transaction(work: (client: pg.PoolClient) => Promise<boolean>) {
  process.send!('transaction');
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    const wrote = await (settings.joins
      ? joinTransaction(client, () => work(client))
      : work(client));
    await client.query('COMMIT');
    if (wrote && ++commits === settings.diesAtCommit) process.kill(process.pid, 'SIGKILL');
    return wrote;
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

/** Waits to be told, so that a process can load its code while the one before it still runs. */
export async function serve(module: Type) {
  process.on('disconnect', () => process.exit(1));
  await once(process, 'message');
  const app = await NestFactory.create(module, { logger: ['error'] });
  const ownSocket = `${settings.socket}.${process.pid}`;
  await app.listen(ownSocket);
  renameSync(ownSocket, settings.socket!);
  process.send!('listening');
}
