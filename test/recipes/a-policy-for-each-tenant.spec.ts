import { RateLimitedError } from 'nestjs-retryable';
import { RetryTestingModule } from 'nestjs-retryable/testing';
import { callee, ok, status, type Answer } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { Reports, ReportsModule, type Tenant } from './a-policy-for-each-tenant.js';

async function start(answer: Answer) {
  const { url, received } = await callee(answer);
  process.env.REPORTS_URL = url.slice(0, -1);
  const { app } = await boot({ imports: [ReportsModule, RetryTestingModule] });
  const latest = (id: string, plan: Tenant['plan']) => app.get(Reports).latest({ id, plan });
  return { latest, received };
}

it.each([
  ['free', 2],
  ['pro', 5],
] as const)('gives a %s tenant %i attempts', async (plan, attempts) => {
  const { latest, received } = await start(status(503));
  await expect(latest('ann', plan)).rejects.toThrow('No report');
  expect(received).toHaveLength(attempts);
});

it('refuses only the tenant that has spent its limit, until it upgrades', async () => {
  const { latest, received } = await start(ok);
  for (let call = 0; call < 10; call++) await latest('ann', 'free');
  await expect(latest('ann', 'free')).rejects.toBeInstanceOf(RateLimitedError);
  await latest('bob', 'free');
  await latest('ann', 'pro');
  expect(received.slice(10)).toMatchObject([{ url: '/bob' }, { url: '/ann' }]);
});
