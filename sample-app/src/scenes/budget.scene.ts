import { NextServiceClient } from '../chain/next-service.client.js';
import { startChain, type Chain } from '../stage/chain.js';
import { steadily } from '../stage/load.js';
import type { Report } from '../stage/report.js';
import { stop } from '../stage/service.js';

const PER_SECOND = 200;
const CALLS = 6 * PER_SECOND;

export async function budget(report: Report): Promise<void> {
  report.scene(`A long outage under ${PER_SECOND} calls a second, with and without the budget`);
  const plain = await startChain({
    health: 'down',
    relays: [['inventory', { defaults: { budget: false } }]],
  });
  const budgeted = await startChain({ health: 'down', relays: [['inventory']] });
  const received = ({ warehouse }: Chain): number => warehouse.arrivals.length;
  const load = ({ top }: Chain): Promise<number> => {
    const client = top.app.get(NextServiceClient);
    return steadily(CALLS, PER_SECOND, () => client.stock());
  };

  const startedAt = performance.now();
  await report.during(
    'Running both side by side',
    Promise.all([load(plain), load(budgeted)]),
    () => `${received(plain)} requests without, ${received(budgeted)} with`,
  );
  const seconds = (performance.now() - startedAt) / 1000;
  await stop(...plain.services, ...budgeted.services);

  report.bars('Load on the dependency', [
    ['calls made', CALLS],
    ['requests without the budget', received(plain)],
    ['requests with it', received(budgeted)],
  ]);
  report.check('Without the budget, the outage triples the load', received(plain) === 3 * CALLS);
  report.check(
    'With it, retries are at most 220, and then 5 a second',
    received(budgeted) - CALLS <= 220 + 5 * seconds,
  );
}
