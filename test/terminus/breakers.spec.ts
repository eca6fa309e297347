import { SECRET } from '../events/secrets.js';
import { broken } from '../support/entry-points.js';
import { advance, useFakeTime } from '../support/fake-time.js';
import { startHealth } from './health.js';

useFakeTime();

async function start() {
  const health = await startHealth();
  const call = (name: string, work: () => unknown) =>
    health.retry.execute(work, { name, maxAttempts: 1, circuitBreaker: { minimumCalls: 1 } });
  const trip = (name: string) => call(name, broken()).catch(() => {});
  const breakers = (options?: object) =>
    health.check(() => health.indicator.breakers('breakers', options));
  await call('stock', () => 'ok');
  return { ...health, trip, breakers };
}

const UP = [200, { breakers: { status: 'up', openCount: 0, open: [] } }];
const down = (...open: string[]) => [
  503,
  { breakers: { status: 'down', openCount: open.length, open } },
];

it('is down while a circuit is open, and up again without a call', async () => {
  const { trip, breakers } = await start();
  expect(await breakers()).toEqual(UP);
  await trip('orders');
  expect(await breakers()).toEqual(down('orders'));
  await advance(5000);
  expect(await breakers()).toEqual(UP);
});

it('is down while a circuit is forced open', async () => {
  const { retry, breakers } = await start();
  retry.forceOpen('stock');
  expect(await breakers()).toEqual(down('stock'));
});

it('counts only the chosen dependencies', async () => {
  const { trip, breakers } = await start();
  await trip('orders');
  expect(await breakers({ dependencies: ['stock'] })).toEqual(UP);
  expect(await breakers({ dependencies: ' orders' })).toEqual(down('orders'));
  expect(await breakers({ dependencies: (name: string) => name !== 'orders' })).toEqual(UP);
  await expect(breakers({ dependencies: ['order'] })).rejects.toThrow("Did you mean 'orders'?");
});

it('shows twenty names at most, without their queries', async () => {
  const { trip, breakers } = await start();
  for (let i = 0; i < 50; i++) await trip(`host${i}?key=${SECRET}`);
  const open = Array.from({ length: 20 }, (_, i) => `host${i}`);
  expect(await breakers()).toEqual([503, { breakers: { status: 'down', openCount: 50, open } }]);
});

it('says what the check of the queue lacks', async () => {
  const { indicator } = await start();
  await expect(indicator.deferredQueue('queue')).rejects.toThrow(
    'needs DeferredRetryModule.forRoot()',
  );
});
