// What watching a driver adds to one operation on loopback. `pairs.js` has the method.
//
//   npm run bench:drivers -- [pg-select] [pg-insert] [ioredis-get] ...
//
// Nothing here waits for a disk, which would hide the cost. The script keeps clients and servers on one core:
// left to the scheduler, a round trip to Redis takes twice as long in one process as in its twin.
// An SQL statement pays outside a call too, to keep its callbacks' context and notice a BEGIN.
import { chosenParts } from './chosen-parts.js';
import { sendBatches, timeAdded } from './pairs.js';
import { loadLaunchers } from './servers.js';

const SECONDS_FOR_A_PAIR = 1;
const LONG_READ = `SELECT ${Array.from({ length: 100 }, (_, at) => `${at} AS "Order_column_${at}"`).join(', ')}`;

/** A new value each time, since mysql2 writes it into the text, which must not be one known text. */
let id = 0;

async function postgres(url, sql) {
  const { default: pg } = await import('pg');
  const pool = new pg.Pool({ connectionString: url, max: 1, idleTimeoutMillis: 0 });
  await pool.query('CREATE TEMPORARY TABLE orders (id int)');
  const hasParameter = sql.includes('$1');
  return () => pool.query(sql, hasParameter ? [id++] : undefined);
}

async function mariadb(url, sql) {
  const { createPool } = await import('mysql2/promise');
  const pool = createPool({ uri: url, connectionLimit: 1 });
  await pool.query('CREATE TEMPORARY TABLE orders (id int)');
  return () => pool.query(sql, [id++]);
}

async function mongodb(url, use) {
  const { MongoClient } = await import('mongodb');
  const orders = new MongoClient(url, { w: 1 }).db().collection(`orders${process.pid}`);
  return () => use(orders);
}

async function ioredis(url, use) {
  const client = new (await import('ioredis')).Redis(url);
  return () => use(client);
}

async function nodeRedis(url, use) {
  const client = await (await import('redis')).createClient({ url }).connect();
  return () => use(client);
}

const ROWS = {
  'pg-select': ['postgres', (url) => postgres(url, 'SELECT $1::int')],
  'pg-select-3kb': ['postgres', (url) => postgres(url, LONG_READ)],
  'pg-insert': ['postgres', (url) => postgres(url, 'INSERT INTO orders VALUES ($1)')],
  'mysql2-select': ['mariadb', (url) => mariadb(url, 'SELECT ?')],
  'mysql2-insert': ['mariadb', (url) => mariadb(url, 'INSERT INTO orders VALUES (?)')],
  'mongodb-find': ['mongodb', (url) => mongodb(url, (orders) => orders.findOne({ _id: 1 }))],
  'mongodb-insert': ['mongodb', (url) => mongodb(url, (orders) => orders.insertOne({}))],
  'ioredis-get': ['redis', (url) => ioredis(url, (client) => client.get('a'))],
  'ioredis-incr': ['redis', (url) => ioredis(url, (client) => client.incr('a'))],
  'node-redis-get': ['redis', (url) => nodeRedis(url, (client) => client.get('a'))],
  'node-redis-incr': ['redis', (url) => nodeRedis(url, (client) => client.incr('a'))],
};

if (process.send) {
  const [name, url, instrument] = process.argv.slice(2);
  process.on('disconnect', () => process.exit());
  await sendBatches(await ROWS[name][1](url), instrument);
} else {
  const names = chosenParts(ROWS);
  const launchers = await loadLaunchers();
  const [servers, table] = [{}, {}];
  try {
    for (const name of names) {
      const [kind] = ROWS[name];
      servers[kind] ??= await launchers[kind]();
      table[name] = await timeAdded(SECONDS_FOR_A_PAIR, name, servers[kind].url);
    }
  } finally {
    for (const server of Object.values(servers)) await server.stop();
  }
  console.log(
    `Node ${process.version}. Time added; the targets are 1% outside a call and 5% in one.`,
  );
  console.table(table);
}
