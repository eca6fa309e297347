import { setTimeout as sleep } from 'node:timers/promises';
import { createGate } from '../idempotency/apps.js';
import type { Statements } from '../writes/sql/clients.js';
import { useDatabase } from '../writes/sql/database.js';
import { newStore, startShop } from './shop.js';
import { byCls, byHand, Declined, useWay } from './ways.js';

const LEASE_MS = 3000;

const database = useDatabase('postgres');
const neverRuns = () => Promise.reject(new Error('It ran again'));
const decline = () => Promise.reject(new Declined('Declined'));

describe.each([
  ['joinTransaction', byHand('pg')],
  ['@nestjs-cls/transactional', byCls],
])("a transaction that holds its record's lock beyond the lease, with %s", (_, open) => {
  const way = useWay(open, () => database.server.url);

  /** Resolves, with the transaction still open, once the lease that it found has run out. */
  async function outlastLease(around: (transaction: () => Promise<unknown>) => unknown, end) {
    const { store, table } = newStore(database.server.url);
    const options = { ...way.options, lease: LEASE_MS };
    const pay = await startShop({ store, ...options });
    const other = newStore(database.server.url, table).store;
    const replica = await startShop({ store: other, ...options });
    const gate = createGate();
    const work = (tx: Statements) => tx.insert('paid').then(gate.pass).then(end);
    const first = pay('k', () => around(() => way.joined(work, 'serializable'))).catch(
      (error) => error.message,
    );
    await gate.reached;
    await sleep(LEASE_MS + 200);
    const duplicate = replica('k', neverRuns).catch((error) => error.reason ?? error.message);
    // One that waited for the lock would take the key as the transaction rolled back.
    await Promise.race([duplicate, sleep(1000)]);
    gate.open();
    expect(await duplicate).toBe('inProgress');
    return { first, replica, store };
  }

  it('keeps its key, and its result is replayed', async () => {
    const { first, replica } = await outlastLease(
      (transaction) => transaction(),
      () => 'receipt',
    );
    expect([await first, await replica('k', neverRuns)]).toEqual(['receipt', 'receipt']);
    expect(await database.tags()).toEqual(['paid']);
  });

  it('does not let an earlier write be repeated by rolling back', async () => {
    const { first, replica } = await outlastLease(
      (transaction) => way.client.insert('earlier').then(transaction),
      decline,
    );
    expect(await first).toBe('Declined');
    await expect(replica('k', neverRuns)).rejects.toThrow('Declined');
    expect(await database.tags()).toEqual(['earlier']);
  });

  it('frees its key at once by rolling back, if nothing was written', async () => {
    const { first, replica } = await outlastLease((transaction) => transaction(), decline);
    expect(await first).toBe('Declined');
    expect(await replica('k', () => way.joined(() => 'receipt'))).toBe('receipt');
  });

  it('keeps its key after a rollback, though the expired row is cleared', async () => {
    const after = createGate();
    const { first, replica, store } = await outlastLease(async (transaction) => {
      await transaction().catch(String);
      await store.clearExpired();
      await after.pass();
      return way.joined((tx) => tx.insert('paid').then(() => 'receipt'));
    }, decline);
    await after.reached;
    await expect(replica('k', neverRuns)).rejects.toMatchObject({ reason: 'inProgress' });
    await sleep(LEASE_MS + 200);
    await expect(replica('k', neverRuns)).rejects.toMatchObject({ reason: 'inProgress' });
    after.open();
    expect([await first, await replica('k', neverRuns)]).toEqual(['receipt', 'receipt']);
    expect(await database.tags()).toEqual(['paid']);
  });
});
