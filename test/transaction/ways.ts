import { AsyncLocalStorage } from 'node:async_hooks';
import { Test } from '@nestjs/testing';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { POSTGRES_CLIENTS, type Client, type Statements } from '../writes/sql/clients.js';
import {
  ClsModule,
  ClsPluginTransactional,
  TransactionalAdapterTypeOrm,
  TransactionHost,
} from '../writes/sql/cls.js';

export const CLIENTS = ['pg', 'TypeORM', 'Prisma', 'Drizzle', 'Kysely', 'Knex', 'MikroORM'];
export const LEVELS = ['read committed', 'repeatable read', 'serializable'];
export const CONFLICT = `do 'begin raise serialization_failure; end'`;

type Work = (tx: Statements) => unknown;

/** A client, and how its transactions are made known to the library. */
export interface Way {
  client: Client;
  /** For both modules. */
  options: { transaction?: () => unknown };
  /** Runs `work` in a new transaction, which it has joined. */
  joined(work: Work, level?: string): Promise<any>;
  close(): Promise<unknown>;
}

export type Open = (url: string) => Promise<Way>;

function way(
  client: Client,
  transaction: (work: (tx: Statements) => Promise<unknown>) => PromiseLike<unknown>,
  options: Way['options'] = {},
): Way {
  async function joined(work: Work, level?: string) {
    let result: unknown;
    await transaction(async (tx) => {
      if (level) await tx.run(`set transaction isolation level ${level}`);
      result = await (options.transaction ? work(tx) : joinTransaction(tx.handle, () => work(tx)));
    });
    return result;
  }
  return { client, options, joined, close: () => client.close() };
}

export const byHand =
  (name: string): Open =>
  async (url) => {
    const client = await POSTGRES_CLIENTS[name](url);
    return way(client, (work) => client.transaction(work));
  };

/** Keeps the handle as @nestjs-cls/transactional does, for the clients whose adapter is not installed. */
export const byOption =
  (name: string): Open =>
  async (url) => {
    const client = await POSTGRES_CLIENTS[name](url);
    const storage = new AsyncLocalStorage<{ handle?: object }>();
    const transaction = (work: (tx: Statements) => Promise<unknown>) => {
      const store: { handle?: object } = {};
      return storage.run(store, async () => {
        try {
          await client.transaction((tx) => ((store.handle = tx.handle), work(tx)));
        } finally {
          store.handle = undefined;
        }
      });
    };
    return way(client, transaction, { transaction: () => storage.getStore()?.handle });
  };

export const byCls: Open = async (url) => {
  const client = await POSTGRES_CLIENTS.TypeORM(url);
  const providers = [{ provide: 'source', useValue: client.handle.connection }];
  const plugin = new ClsPluginTransactional({
    imports: [{ module: class Source {}, providers, exports: ['source'] }],
    adapter: new TransactionalAdapterTypeOrm({ dataSourceToken: 'source' }),
  });
  const imports = [ClsModule.forRoot({ plugins: [plugin] })];
  const host = (await Test.createTestingModule({ imports }).compile()).get(TransactionHost);
  const statements = (handle: any): Statements => ({
    handle,
    insert: (tag) => handle.insert('entry', { tag }),
    find: (tag) => handle.findBy('entry', { tag }),
    run: (sql) => handle.query(sql),
  });
  return way(client, (work) => host.withTransaction(() => work(statements(host.tx))), {
    transaction: () => (host.isTransactionActive() ? host.tx : undefined),
  });
};

export const WAYS: [string, Open][] = [
  ...CLIENTS.map((name): [string, Open] => [name, byHand(name)]),
  ['@nestjs-cls/transactional', byCls],
];

export const WAYS_BY_OPTION = CLIENTS.map((name): [string, Open] => [
  `${name}, by the module's option`,
  byOption(name),
]);

/** Opens it for the tests of this block. */
export function useWay(open: Open, url: () => string): Way {
  const opened = {} as Way;
  beforeAll(async () => void Object.assign(opened, await open(url())), 60_000);
  afterAll(() => opened.close());
  return opened;
}

export class Declined extends Error {
  readonly status = 503;
}

/** Does `work` in a joined transaction, which then rolls back. */
export async function rolledBack(way: Way, work: Work) {
  const transaction = way.joined(async (tx) => {
    await work(tx);
    throw new Declined();
  });
  await expect(transaction).rejects.toBeInstanceOf(Declined);
}
