import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import { DETACHED } from '../context/detached.js';
import { lastCommitsIn } from '../context/writes/last-commit.js';
import { storage } from '../context/scope.js';
import { shared } from '../settings/shared.js';
import { JoinedTransaction } from './joined-transaction.js';

/** Gives the handle of the running transaction, or undefined if there is none. */
export type TransactionSource = () => unknown;

const joins = shared(
  'joins',
  () => new AsyncLocalStorage<{ transaction: JoinedTransaction; wasDetached: boolean }>(),
);

/**
 * Runs `work` with `handle` as the transaction of its `@Deferred` calls, and of the records of its
 * `@Idempotent({ transactional: true })` methods. Call it inside the transaction, and await it there.
 *
 * @param handle The transaction of pg, TypeORM, Prisma, Drizzle, Kysely, Knex or MikroORM, on PostgreSQL.
 */
export async function joinTransaction<T>(
  handle: object,
  work: () => T | PromiseLike<T>,
): Promise<T> {
  const transaction = new JoinedTransaction(handle);
  const scope = storage.getStore();
  const commits = lastCommitsIn(scope);
  const stepsAfter: (() => Promise<void>)[] = [];
  for (const commit of commits) stepsAfter.push(await commit.join(transaction));
  let result: T;
  try {
    // Async, since a query builder starts its work only at `then`.
    result = await joins.run({ transaction, wasDetached: scope === DETACHED }, async () => work());
  } finally {
    await transaction.end();
  }
  for (const step of stepsAfter) await step();
  return result;
}

/** The transaction that the running code has joined, or else that which `source` gives. */
export function currentTransaction(
  source: TransactionSource | undefined,
): JoinedTransaction | undefined {
  const join = joins.getStore();
  if (storage.getStore() === DETACHED && !join?.wasDetached) return undefined;
  if (join) return join.transaction;
  const handle = source?.();
  if (handle === undefined || handle === null) return undefined;
  // Bound, since a route's response is made in another context.
  return new JoinedTransaction(
    handle,
    AsyncResource.bind(() => source!() === handle),
  );
}
