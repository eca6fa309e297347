// Run by plain-node.services.spec.ts. Prints how often a write, a read and a rolled-back write ran.
import 'reflect-metadata';
import { createRequire } from 'node:module';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

const [format, when, url] = process.argv.slice(2);
const require = createRequire(import.meta.url);
const load = async (name) => (format === 'esm' ? import(name) : require(name));

async function makePool() {
  if (url.startsWith('mysql')) {
    const pool = (await load('mysql2/promise')).createPool({ uri: url, connectionLimit: 2 });
    return { pool, acquire: () => pool.getConnection() };
  }
  const pool = new (await load('pg')).Pool({ connectionString: url, max: 2 });
  return { pool, acquire: () => pool.connect() };
}

const early = when === 'before' ? await makePool() : undefined;
const { RetryModule, RetryService } = await load(`./${format}/index.js`);
class AppModule {}
Module({ imports: [RetryModule.forRoot()] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
const retry = app.get(RetryService);
const driver = url.startsWith('mysql') ? 'mysql2' : 'pg';
const state = () => retry.instruments().find(({ name }) => name === driver).state;
const states = [state()];
const { pool, acquire } = early ?? (await makePool());
states.push(state());

async function runsOf(work) {
  let runs = 0;
  const attempt = async () => {
    runs++;
    await work();
    throw Object.assign(new Error('Unavailable'), { status: 503 });
  };
  await retry.execute(attempt, { backoff: 1, budget: false }).catch(() => {});
  return runs;
}

const INSERT = "insert into entry (tag) values ('order')";
const [write, read, rolledBack] = await Promise.all([
  runsOf(() => pool.query(INSERT)),
  runsOf(() => pool.query('select 1')),
  runsOf(async () => {
    const connection = await acquire();
    for (const sql of ['begin', INSERT, 'rollback']) await connection.query(sql);
    connection.release();
  }),
]);
console.log(JSON.stringify({ states, write, read, rolledBack }));
await pool.end();
await app.close();
