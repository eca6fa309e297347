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

  async function startTwo() {
    const { store, table } = newStore(database.server.url);
    const options = { ...way.options, lease: LEASE_MS };
    const pay = await startShop({ store, ...options });
    const other = newStore(database.server.url, table).store;
    const replica = await startShop({ store: other, ...options });
    return { pay, replica, store, table };
  }

  /** Lets the transaction `end` once the lease that it found has run out, and a duplicate has come. */
  async function outlastLease(around: (transaction: () => Promise<unknown>) => unknown, end) {
    const { pay, replica, store, table } = await startTwo();
    const gate = createGate();
    const work = (tx: Statements) => tx.insert('paid').then(gate.pass).then(end);
    const first = pay('k', () => around(() => way.joined(work, 'serializable'))).catch(
      (error) => error.message,
    );
    await gate.reached;
    await sleep(LEASE_MS + 200);
    const duplicate = replica('k', neverRuns).catch((error) => error.reason ?? error.message);
    // One that waited for the lock would take the key as the transaction rolled back.
    const answer = await Promise.race([duplicate, sleep(10_000, 'waits', { ref: false })]);
    gate.open();
    expect(answer).toBe('inProgress');
    return { first, replica, store, table };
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

  it.each([0, LEASE_MS + 200])(
    'can be repeated %d ms after a rollback, though expired rows are cleared',
    async (pauseMs) => {
      const { first, replica, store } = await outlastLease(async (transaction) => {
        await transaction().catch(String);
        await store.clearExpired();
        await sleep(pauseMs);
        await expect(replica('k', neverRuns)).rejects.toMatchObject({ reason: 'inProgress' });
        return way.joined((tx) => tx.insert('paid').then(() => 'receipt'));
      }, decline);
      expect([await first, await replica('k', neverRuns)]).toEqual(['receipt', 'receipt']);
      expect(await database.tags()).toEqual(['paid']);
    },
  );

  it('stores a fallback that follows its rollback', async () => {
    const { first, replica, store } = await outlastLease(async (transaction) => {
      await way.client.insert('earlier');
      await transaction().catch(String);
      await store.clearExpired();
      return 'pending';
    }, decline);
    expect([await first, await replica('k', neverRuns)]).toEqual(['pending', 'pending']);
  });

  it('leaves no lease behind that could outlast a short ttl', async () => {
    const { first, replica, table } = await outlastLease(
      (transaction) => transaction(),
      () => 'receipt',
    );
    await first;
    await database.admin(`update ${table} set expires_at = now() where record like '%returned%'`);
    expect(await replica('k', () => way.joined(() => 'another'))).toBe('another');
  });

  it.each(['repeatable read', 'serializable'])(
    'keeps its key from a duplicate whose snapshot is as old, under %s',
    async (level) => {
      const { pay, replica } = await startTwo();
      const gate = createGate();
      const first = pay('k', async () => {
        await way.client.insert('earlier');
        await way.joined(() => gate.pass().then(decline), level);
      }).catch((error) => error.message);
      await gate.reached;
      const duplicate = way.joined(async (tx) => {
        await tx.run('select 1');
        await sleep(LEASE_MS + 200);
        setTimeout(gate.open, 300);
        return replica('k', neverRuns);
      }, level);
      await expect(duplicate).rejects.toMatchObject({ code: '40001' });
      expect(await first).toBe('Declined');
      await expect(replica('k', neverRuns)).rejects.toThrow('Declined');
    },
  );
});
