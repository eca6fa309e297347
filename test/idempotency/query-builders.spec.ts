import { Retryable, RetryContext, RetryModule } from 'nestjs-retryable';
import { Idempotent } from 'nestjs-retryable/idempotency';
import { advance, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { start } from './apps.js';

useFakeTime();

/** Like Knex's or Mongoose's: no Promise, and it runs at each `then`. */
const query = <T>(run: () => Promise<T>): Promise<T> =>
  // oxlint-disable-next-line unicorn/no-thenable
  ({ then: (resolve, reject) => run().then(resolve, reject) }) as Promise<T>;

let runs: number;
beforeEach(() => void (runs = 0));

class Orders {
  @Idempotent({ key: String })
  keyOf(_id: string): Promise<string | undefined> {
    return query(async () => RetryContext.current()?.idempotencyKey);
  }

  @Idempotent({ key: String })
  @Retryable({ attemptTimeout: 1000, maxAttempts: 1 })
  insert(_id: string): Promise<number> {
    return query(() => sleep(5000).then(() => ++runs));
  }
}

const startOrders = async () =>
  (await start({ imports: [RetryModule.forRoot()], providers: [Orders] })).get(Orders);

it("runs the query that a method returns under the record's key", async () => {
  expect(await (await startOrders()).keyOf('a')).toEqual(expect.any(String));
});

it('keeps the key until a query that timed out has settled, and stores its result', async () => {
  const orders = await startOrders();
  const first = watch(orders.insert('a'));
  await advance(2000);
  expect(first).toMatchObject({ error: { name: 'AttemptTimeoutError' } });
  const duplicate = watch(orders.insert('a'));
  await advance(5000);
  expect(duplicate).toMatchObject({ error: { reason: 'inProgress' } });
  expect([await orders.insert('a'), runs]).toEqual([1, 1]);
});
