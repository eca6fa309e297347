import { RetryMetricsService } from 'nestjs-retryable';
import { NextServiceClient } from '../chain/next-service.client.js';
import { startChain } from '../stage/chain.js';
import { steadily, succeeds, until } from '../stage/load.js';
import type { Bar, Report } from '../stage/report.js';
import { stop } from '../stage/service.js';

const CALLS = 100;

export async function breaker(report: Report): Promise<void> {
  report.scene('The same outage behind a circuit breaker, until the dependency is mended');
  const defaults = { dependency: 'warehouse', circuitBreaker: { openFor: '500ms' } };
  const { services, top, warehouse, controls } = await startChain({
    health: 'down',
    relays: [['inventory', { defaults }]],
  });
  const client = top.app.get(NextServiceClient);
  const metrics = top.app.get(RetryMetricsService);
  const state = (): string => metrics.snapshot().dependencies.warehouse.breaker!.state;

  const phases: Bar[] = [];
  async function phase(name: string): Promise<{ requests: number; successes: number }> {
    const before = warehouse.arrivals.length;
    const load = steadily(CALLS, 100, () => client.stock());
    const successes = await report.during(`${CALLS} calls, ${name}`, load, state);
    const requests = warehouse.arrivals.length - before;
    phases.push([name, requests]);
    return { requests, successes };
  }

  await phase('as the outage begins');
  const open = await phase('with the breaker open');
  controls.mend();
  await until('a probe gets through', () => succeeds(client.stock()));
  const recovered = await phase('after the repair');
  const lastState = state();
  await stop(...services);

  report.bars(`Requests received for ${CALLS} calls`, phases);
  report.check('The open breaker lets only its probes through', open.requests <= CALLS / 10);
  report.check(
    'It closes by itself, and every call succeeds again',
    lastState === 'closed' && recovered.successes === CALLS,
  );
}
