import { BulkheadFullError, RateLimitedError } from 'nestjs-retryable';
import { declarationOf } from '../../lib/policy/declaration.js';
import { Dependency, type Admission } from '../../lib/protection/dependency.js';
import { Setting } from '../../lib/settings/setting.js';
import { Alarms } from '../../lib/time/alarms.js';
import { advance, useFakeTime } from '../support/fake-time.js';

useFakeTime();

function start(limit: number, maxWait = 0) {
  const dependency = new Dependency('orders', new Alarms(), () => {});
  const bulkhead = { maxConcurrent: 2, maxQueue: 0, maxWait: Infinity };
  const values = { rateLimit: { limit, per: 100, maxWait }, bulkhead };
  dependency.configure(declarationOf([{ source: 'method', values }], new Setting('test')));
  return { admit: () => dependency.admit() as Admission, state: () => dependency.state() };
}

it('gives back the slot but not the rate limit permit when it is released', () => {
  const { admit, state } = start(1);
  admit().release();
  expect(state().bulkhead!.running).toBe(0);
  expect(admit()).toBeInstanceOf(RateLimitedError);
});

it('gives back both, and only once, when it is undone', () => {
  const { admit, state } = start(2);
  const [undone] = [admit(), admit()];
  undone.undo();
  undone.undo();
  undone.release();
  expect(state()).toMatchObject({ rateLimit: { available: 1 }, bulkhead: { running: 1 } });
});

it('hands an undone permit to the next in line', async () => {
  const { admit } = start(1, 100);
  const [first, second] = [admit(), admit()];
  const turns: unknown[] = [];
  second.onTurn((refusal) => turns.push(refusal));
  first.undo();
  await advance(1);
  expect(turns).toEqual([undefined]);
});

it("does not give back another's permit when its own has come back already", async () => {
  const { admit, state } = start(1);
  const late = admit();
  await advance(100);
  admit();
  late.undo();
  expect(state().rateLimit!.available).toBe(0);
});

it('gives back what earlier gates gave when a later one refuses', () => {
  const { admit, state } = start(3);
  expect([admit(), admit(), admit()][2]).toBeInstanceOf(BulkheadFullError);
  expect(state().rateLimit!.available).toBe(1);
});
