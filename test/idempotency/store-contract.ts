import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { IdempotencyStore } from 'nestjs-retryable/idempotency';

const HOUR = 3_600_000;

/** What every store must do. */
export function storeContract(getStore: () => IdempotencyStore) {
  let store: IdempotencyStore;
  let id: string;
  const claim = (holder: string, ttlMs = HOUR) => store.put(id, holder, holder, ttlMs);

  beforeEach(() => {
    store = getStore();
    id = randomUUID();
  });

  it('gives a free id to exactly one of many claims, and shows the rest the winner', async () => {
    const holders = Array.from({ length: 20 }, (_, i) => `holder ${i}`);
    const found = await Promise.all(holders.map((holder) => claim(holder)));
    const winner = holders[found.indexOf(undefined)];
    expect(found.filter((record) => record === winner)).toHaveLength(19);
  });

  it('takes a claim that is sent twice, as after a lost reply', async () => {
    await claim('a');
    expect(await claim('a')).toBeUndefined();
  });

  it('lets only the holder store a result, and only once', async () => {
    await claim('a');
    expect(await store.put(id, 'b', 'result of b', HOUR)).toBe('a');
    expect(await store.put(id, 'a', 'result of a', HOUR)).toBeUndefined();
    expect(await claim('a')).toBe('result of a');
  });

  it('lets only the holder release a claim, and never removes a result', async () => {
    await claim('a');
    await store.remove(id, 'b');
    expect(await claim('b')).toBe('a');
    await store.remove(id, 'a');
    await store.put(id, 'b', 'result', HOUR);
    await store.remove(id, 'b');
    expect(await claim('c')).toBe('result');
  });

  it('hands an expired claim to one of many, and shuts the old holder out', async () => {
    await claim('old', 1);
    await sleep(10);
    const found = await Promise.all(['a', 'b', 'c', 'd'].map((holder) => claim(holder)));
    expect(found.filter((record) => record === undefined)).toHaveLength(1);
    expect(await store.put(id, 'old', 'late result', HOUR)).toMatch(/^[a-d]$/);
  });

  it('sets the expiry anew on each write', async () => {
    await claim('a', 20);
    await claim('a', HOUR);
    await sleep(30);
    expect(await claim('b')).toBe('a');
    await store.put(id, 'a', 'result', 1);
    await sleep(10);
    expect(await claim('b')).toBeUndefined();
  });

  it('keeps live records when it clears expired ones', async () => {
    await claim('a', 10 * 365 * 24 * HOUR);
    await store.clearExpired?.();
    expect(await claim('b')).toBe('a');
  });

  it('keeps a large record with quotes, SQL and any script as it was given', async () => {
    const record = `'); DROP TABLE x; -- $1 \\ " \r\n ünï 😀 ${'x'.repeat(1_500_000)}`;
    await store.put(id, 'a', record, HOUR);
    expect((await claim('b')) === record).toBe(true);
  });
}
