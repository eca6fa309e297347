import fc from 'fast-check';
import { scan } from '../../lib/instrument/sql/scan.js';

type Dialect = 'postgres' | 'mysql';
const tablesOf = (sql: string, dialect: Dialect = 'postgres') => scan(sql, dialect).tables;
const UNKNOWN = [''];

describe.each(['postgres', 'mysql'] as const)('in %s', (dialect) => {
  it.each([
    '',
    ';',
    'SELECT 1',
    '  select * from orders for update;',
    '(SELECT 1) UNION (SELECT 2)',
    "SELECT 'x; INSERT INTO a VALUES (1)'",
    "SELECT 'it''s; DELETE FROM a'",
    'SELECT 1 -- ; DELETE FROM a',
    'SELECT 1 /* ; DELETE FROM a */',
    '/* INSERT INTO a */ SELECT 1',
    '-- UPDATE a\nSELECT 1',
    'SELECT "insert; into", updated_at, into_count FROM deleted',
    "SELECT 'into' FROM a WHERE b = 'insert into c'",
    'WITH a AS (SELECT 1) SELECT * FROM a FOR UPDATE',
    'WITH a AS (SELECT 1 FROM b FOR UPDATE SKIP LOCKED) SELECT * FROM a',
    "WITH a AS (SELECT replace(b, 'x', 'y'), c.update FROM c) SELECT * FROM a",
    'EXPLAIN INSERT INTO a VALUES (1)',
    'EXPLAIN ANALYZE SELECT 1',
    'SHOW TABLES',
    'SET x = 1; SELECT 2',
    'SAVEPOINT a',
    'RELEASE SAVEPOINT a',
    'CREATE TABLE IF NOT EXISTS a (b int)',
  ])('%j is a read', (sql) => expect(tablesOf(sql, dialect)).toEqual([]));

  it.each([
    ['INSERT INTO orders VALUES (1)', ['orders']],
    ['insert into Shop . Orders(a) values (1)', ['shop.orders']],
    ['INSERT/**/INTO"Orders"VALUES(1)', ['orders']],
    ['\uFEFFINSERT INTO a VALUES (1)', UNKNOWN],
    ['UPDATE orders SET a = 1', ['orders']],
    ['UPDATE orders o SET a = 1', ['orders']],
    ['DELETE FROM orders WHERE a', ['orders']],
    ['MERGE INTO orders USING b ON true WHEN MATCHED THEN DELETE', ['orders']],
    ["SELECT ';'; INSERT INTO a VALUES (';'); UPDATE b SET c = 1", ['a', 'b']],
    ["SELECT 1 -- '\n; DELETE FROM a", ['a']],
    ['WITH a AS (SELECT 1) UPDATE b SET c = 1', ['b']],
    ['SELECT * INTO copy FROM a', UNKNOWN],
    ['EXPLAIN ANALYZE DELETE FROM a', ['a']],
    ['CALL pay(1)', UNKNOWN],
    ['EXECUTE pay(1)', UNKNOWN],
    ['TRUNCATE a', UNKNOWN],
    ['CREATE TABLE a AS SELECT if(b, 1, 2)', UNKNOWN],
    ['FROBNICATE', UNKNOWN],
    ["SELECT 'never closed; DELETE FROM a", UNKNOWN],
    ['SELECT 1 /* never closed; DELETE FROM a', UNKNOWN],
  ])('%j writes to %j', (sql, tables) => expect(tablesOf(sql, dialect)).toEqual(tables));

  it.each([
    ['COMMIT;', { ends: 'commit', begins: false }],
    ['commit work and chain', { ends: 'commit', begins: true }],
    ['COMMIT AND NO CHAIN', { ends: 'commit', begins: false }],
    ['ROLLBACK', { ends: 'rollback', begins: false }],
    ['ROLLBACK WORK TO SAVEPOINT a', { ends: undefined }],
    ['START TRANSACTION READ ONLY', { begins: true, tables: [] }],
    ['BEGIN; INSERT INTO a VALUES (1); COMMIT', { ends: 'maybe', begins: false, tables: ['a'] }],
    ['ROLLBACK; INSERT INTO a VALUES (1)', { ends: 'maybe' }],
    ['INSERT INTO a VALUES (1); BEGIN', { ends: 'maybe', begins: true }],
    ['INSERT INTO a VALUES (1);;', { compound: false }],
    ['WITH a AS (SELECT 1) INSERT INTO b SELECT 1', { compound: true }],
  ])('%j is %j', (sql, expected) => expect(scan(sql, dialect)).toMatchObject(expected));

  it('never throws, and finds a write behind any text that is quoted or commented', () => {
    const noise = fc.string({ unit: fc.constantFrom(...`'"\`\\;$-/*#!\n aE`.split(''), 'INTO ') });
    const quoted = (text: string) =>
      `'${(dialect === 'mysql' ? text.replaceAll('\\', '\\\\') : text).replaceAll("'", "''")}'`;
    const property = fc.property(noise, noise, (text, comment) => {
      scan(text, dialect);
      const read = `SELECT ${quoted(text)} -- ${comment.replaceAll('\n', '')}\n`;
      expect(tablesOf(read, dialect)).toEqual([]);
      expect(tablesOf(`${read}; DELETE FROM a`, dialect)).toEqual(['a']);
    });
    fc.assert(property, { seed: 12, numRuns: 2000 });
  });

  it.each(["''", "'a',", '/**/', '--\t\n', '(', ';', '$a', 'x ', 'SELECT 1;', 'EXPLAIN ANALYZE '])(
    'reaches the end of 10 MB of %j',
    (piece) => {
      const filler = piece.repeat(Math.floor(5e6 / piece.length) * 2);
      expect(tablesOf(`SELECT ${filler} ; DELETE FROM last`, dialect)).toContain('last');
    },
  );
});

it.each([
  ['SELECT $$; DELETE FROM a$$', []],
  ['SELECT $x$ $$; DELETE FROM a $x$', []],
  ['SELECT a$$b; DELETE FROM a; SELECT c$$d', ['a']],
  ['SELECT $1, $2; DELETE FROM a', ['a']],
  ["SELECT E'\\'; DELETE FROM a'", []],
  ["SELECT '\\'; DELETE FROM a", ['a']],
  ["SELECT date'\\'; DELETE FROM a", ['a']],
  ['SELECT 1 /* /* */ ; DELETE FROM a */', []],
  ['SELECT 1 # 2; DELETE FROM a', ['a']],
  ['WITH a AS (SELECT 1 FROM b FOR NO KEY UPDATE) SELECT 1', []],
  ['WITH a AS (DELETE FROM b RETURNING *) INSERT INTO c SELECT * FROM a', ['b', 'c']],
  ['WITH a AS (SELECT 1) INSERT INTO b SELECT 1 ON CONFLICT (c) DO UPDATE SET d = 1', ['b']],
  ['UPDATE ONLY "public"."a b" SET c = 1', ['public.a b']],
  ['COPY a (b) FROM STDIN', ['a']],
  ['COPY a TO STDOUT', []],
  ['COPY (DELETE FROM a RETURNING *) TO STDOUT', ['a']],
  ['EXPLAIN (ANALYZE, BUFFERS) UPDATE a SET b = 1', ['a']],
  ['DO $$ BEGIN END $$', UNKNOWN],
  ['NOTIFY orders', UNKNOWN],
])('in postgres, %j writes to %j', (sql, tables) => expect(tablesOf(sql)).toEqual(tables));

it.each([
  ["SELECT '\\'; DELETE FROM a'", []],
  ['SELECT `a;``b`; # DELETE FROM a', []],
  ['SELECT 1--1; DELETE FROM a', ['a']],
  ['SELECT 1 /* /* */ ; DELETE FROM a', ['a']],
  ['/*!50000 DELETE FROM a */', ['a']],
  ['SELECT a INTO @b FROM c', []],
  ["SELECT a INTO OUTFILE '/tmp/b' FROM c", UNKNOWN],
  ['REPLACE LOW_PRIORITY INTO `shop`.`a` VALUES (1)', ['shop.a']],
  ['INSERT IGNORE a SET b = 1', ['a']],
  ['UPDATE a, b SET b.c = 1', UNKNOWN],
  ['UPDATE a JOIN b ON true SET b.c = 1', UNKNOWN],
  ['UPDATE a AS x JOIN b SET b.c = 1', UNKNOWN],
  ['DELETE a, b FROM a JOIN b', UNKNOWN],
  ['DELETE a FROM orders AS a', UNKNOWN],
  ['SET STATEMENT max_statement_time = 1 FOR INSERT INTO a VALUES (1)', ['a']],
  ['ANALYZE UPDATE a SET b = 1', ['a']],
  ['BEGIN NOT ATOMIC SELECT 1; END', UNKNOWN],
  ['LOAD DATA INFILE "a" INTO TABLE b', UNKNOWN],
])('in mysql, %j writes to %j', (sql, tables) => expect(tablesOf(sql, 'mysql')).toEqual(tables));

it.each([
  'CREATE TABLE IF NOT EXISTS a (b int)',
  'LOCK TABLES a WRITE',
  'SET autocommit = 1',
  'BEGIN',
])('%j may commit in mysql alone', (sql) =>
  expect([scan(sql, 'mysql').ends, scan(sql, 'postgres').ends]).toEqual(['maybe', undefined]),
);
