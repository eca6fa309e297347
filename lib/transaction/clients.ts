// oxlint-disable typescript/no-explicit-any -- none of these packages is a dependency
import { isObject } from '../classify/field.js';

type Rows = Record<string, unknown>[];

/** How one client's transaction is known and used. */
interface Client {
  /** Its handles have all of these members. */
  readonly members: string[];
  /** False if the handle itself says that it is in none. The server has the last word. */
  mayBeOpen(handle: any): boolean;
  run(handle: any, sql: string): PromiseLike<Rows | { rows: Rows }>;
}

const CLIENTS: Record<string, Client> = {
  pg: {
    members: ['query', 'escapeLiteral'],
    mayBeOpen: (client) => client.getTransactionStatus?.() !== 'I',
    run: (client, sql) => client.query(sql),
  },
  'a pool of pg': {
    members: ['query', 'idleCount'],
    mayBeOpen: () => false,
    run: (pool, sql) => pool.query(sql),
  },
  // An EntityManager has its QueryRunner. A DataSource has neither.
  TypeORM: {
    members: ['query', 'createQueryBuilder'],
    mayBeOpen: (manager) => manager.queryRunner?.isTransactionActive === true,
    run: (manager, sql) => manager.query(sql),
  },
  "TypeORM's QueryRunner": {
    members: ['query', 'isTransactionActive'],
    mayBeOpen: (runner) => runner.isTransactionActive,
    run: (runner, sql) => runner.query(sql),
  },
  Prisma: {
    members: ['$queryRawUnsafe'],
    mayBeOpen: (client) => client.$disconnect === undefined,
    run: (client, sql) => client.$queryRawUnsafe(sql),
  },
  Drizzle: {
    members: ['execute', 'session', 'dialect'],
    mayBeOpen: (tx) => 'rollback' in tx,
    run: (tx, sql) => tx.execute(sql),
  },
  Kysely: {
    members: ['executeQuery', 'isTransaction'],
    mayBeOpen: (trx) => trx.isTransaction && !trx.isCommitted && !trx.isRolledBack,
    run: (trx, sql) => {
      const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
      return trx.executeQuery({ sql, parameters: [], query, queryId: { queryId: 'joined' } });
    },
  },
  Knex: {
    members: ['raw', 'queryBuilder'],
    mayBeOpen: (trx) => trx.isTransaction === true && !trx.isCompleted(),
    run: (trx, sql) => trx.raw(sql),
  },
  // Not `getConnection().execute`, which silently leaves the transaction.
  MikroORM: {
    members: ['execute', 'isInTransaction'],
    mayBeOpen: (em) => em.isInTransaction(),
    run: (em, sql) => em.execute(sql),
  },
};

/** MikroORM's manager has members of the others too, so the list is read from its end. */
export function clientOf(handle: unknown): Client | undefined {
  if (!isObject(handle) && typeof handle !== 'function') return undefined;
  return Object.values(CLIENTS).findLast(({ members }) =>
    members.every((member) => Reflect.get(handle, member) !== undefined),
  );
}
