// What watching a driver adds to one operation on loopback. `pairs.js` has the method.
//
//   npm run bench:drivers -- [seconds for each pair of processes, default 2] [part of a row's name]
//
// Nothing here waits for a disk, which would hide the cost. The script keeps clients and servers on one core:
// left to the scheduler, a round trip to Redis takes twice as long in one process as in its twin.
import { sendBatches, timeAdded } from './pairs.js';
import { loadLaunchers } from './servers.js';

const LONG_READ = `SELECT ${Array.from({ length: 100 }, (_, at) => `${at} AS "Order_column_${at}"`).join(', ')}`;

async function postgres(url, sql, values) {
  const { default: pg } = await import('pg');
  const pool = new pg.Pool({ connectionString: url, max: 1, idleTimeoutMillis: 0 });
  await pool.query('CREATE TEMPORARY TABLE orders (id int)');
  return () => pool.query(sql, values);
}

async function mariadb(url, sql, values) {
  const { createPool } = await import('mysql2/promise');
  const pool = createPool({ uri: url, connectionLimit: 1 });
  await pool.query('CREATE TEMPORARY TABLE orders (id int)');
  return () => pool.query(sql, values);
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
  'pg SELECT': ['postgres', (url) => postgres(url, 'SELECT $1::int', [1])],
  'pg SELECT of 3 KB': ['postgres', (url) => postgres(url, LONG_READ)],
  'pg INSERT': ['postgres', (url) => postgres(url, 'INSERT INTO orders VALUES ($1)', [1])],
  'mysql2 SELECT': ['mariadb', (url) => mariadb(url, 'SELECT ?', [1])],
  'mysql2 INSERT': ['mariadb', (url) => mariadb(url, 'INSERT INTO orders VALUES (?)', [1])],
  'mongodb find': ['mongodb', (url) => mongodb(url, (orders) => orders.findOne({ _id: 1 }))],
  'mongodb insert': ['mongodb', (url) => mongodb(url, (orders) => orders.insertOne({}))],
  'ioredis GET': ['redis', (url) => ioredis(url, (client) => client.get('a'))],
  'ioredis INCR': ['redis', (url) => ioredis(url, (client) => client.incr('a'))],
  'node-redis GET': ['redis', (url) => nodeRedis(url, (client) => client.get('a'))],
  'node-redis INCR': ['redis', (url) => nodeRedis(url, (client) => client.incr('a'))],
};

if (process.send) {
  const [name, url, instrument] = process.argv.slice(2);
  process.on('disconnect', () => process.exit());
  await sendBatches(await ROWS[name][1](url), instrument);
} else {
  const [seconds = 2, only = ''] = process.argv.slice(2);
  const launchers = await loadLaunchers();
  const [servers, table] = [{}, {}];
  try {
    for (const [name, [kind]] of Object.entries(ROWS).filter(([name]) => name.includes(only))) {
      servers[kind] ??= await launchers[kind]();
      table[name] = await timeAdded(Number(seconds), name, servers[kind].url);
    }
  } finally {
    for (const server of Object.values(servers)) await server.stop();
  }
  console.log(
    `Node ${process.version}. Time added; the targets are 1% outside a call and 5% in one.`,
  );
  console.table(table);
}
