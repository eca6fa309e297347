import { AttemptTimeoutError, CircuitOpenError } from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken } from '../support/entry-points.js';
import { advance, never, sleep, useFakeTime, watch } from '../support/fake-time.js';
import { repeat, stateOf } from './observe.js';

useFakeTime();

const ok = () => 'ok';

it('a budget listener may abort the call', async () => {
  const { retry, metrics } = await boot(
    {},
    { defaults: { backoff: 10, maxAttempts: 5, budget: { burst: 1, perSecond: 1 } } },
  );
  const controller = new AbortController();
  metrics.events$.subscribe((e) => e.type === 'budget' && controller.abort('gone'));
  const settled = watch(retry.execute(broken(), { signal: controller.signal }));
  await advance(5000);
  expect(settled.error).toBe('gone');
  expect(metrics.get('execute').inFlight).toBe(0);
});

it('a halfOpen listener may abort the call', async () => {
  const { retry, metrics } = await boot(
    {},
    { defaults: { backoff: 200, circuitBreaker: { minimumCalls: 1, openFor: 100 } } },
  );
  const controller = new AbortController();
  metrics.events$.subscribe(
    (e) => e.type === 'breaker' && e.state === 'halfOpen' && controller.abort('gone'),
  );
  const work = broken();
  watch(retry.execute(work, { signal: controller.signal }));
  await advance(5000);
  expect([work.times, metrics.get('execute').inFlight]).toEqual([[0], 0]);
});

it('a budget listener may switch retries off', async () => {
  const { retry, metrics } = await boot(
    {},
    { defaults: { backoff: 10, maxAttempts: Infinity, budget: { burst: 1, perSecond: 0.01 } } },
  );
  metrics.events$.subscribe((e) => e.type === 'budget' && retry.disableRetries());
  const settled = watch(retry.execute(broken()));
  await advance(200_000);
  expect(settled.at).toBe(20);
});

it('timeouts that are not retried still open the breaker', async () => {
  const { retry, metrics } = await boot(
    {},
    { defaults: { attemptTimeout: 100, neverRetryOn: AttemptTimeoutError, circuitBreaker: true } },
  );
  repeat(50, () => watch(retry.execute(never)));
  await advance(200);
  expect(stateOf(metrics, 'execute').breaker!.state).toBe('open');
});

it('an awaited detached call does not deadlock the bulkhead', async () => {
  const { retry } = await boot(
    {},
    {
      defaults: {
        maxAttempts: 1,
        attemptTimeout: 1000,
        bulkhead: { maxConcurrent: 2, maxQueue: 10 },
      },
    },
  );
  repeat(2, () =>
    watch(retry.execute(() => sleep(10).then(() => retry.execute(ok, { detached: true })))),
  );
  await advance(60_000);
  const later = watch(retry.execute(ok));
  await advance(60_000);
  expect(later.value).toBe('ok');
});

it('one unnamed execute does not turn the budget off for all', async () => {
  const { retry, metrics } = await boot();
  await retry.execute(ok, { budget: false });
  await retry.execute(ok);
  expect(stateOf(metrics, 'execute').budget).toBeDefined();
});

it('named policies that conflict fail at start-up', async () => {
  await expect(
    boot(
      {},
      {
        policies: {
          a: { dependency: 'x', bulkhead: { maxConcurrent: 1 } },
          b: { dependency: 'x', bulkhead: { maxConcurrent: 2 } },
        },
      },
    ),
  ).rejects.toThrow('bulkhead');
});

it('a dependency of a named policy can be forced open before its first call', async () => {
  const { retry } = await boot({}, { policies: { a: { dependency: 'x' } } });
  retry.forceOpen('x');
  await expect(retry.execute(ok, 'a')).rejects.toThrow(CircuitOpenError);
});

it('a refusal within does not open the breaker of a healthy dependency', async () => {
  const { retry, metrics } = await boot(
    {},
    { defaults: { circuitBreaker: true, rateLimit: { limit: 30, per: 1000 } } },
  );
  repeat(30, () => watch(retry.execute(() => sleep(10).then(() => retry.execute(ok)))));
  await advance(100);
  expect(stateOf(metrics, 'execute').breaker!.state).toBe('closed');
});
