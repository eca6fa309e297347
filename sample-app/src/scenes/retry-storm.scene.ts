import type { RetryModuleOptions } from 'nestjs-retryable';
import { FOUR_RELAYS, startChain } from '../stage/chain.js';
import { atOnce, statusOf } from '../stage/load.js';
import type { Bar, Report } from '../stage/report.js';
import { stop } from '../stage/service.js';

/** What a plain retry decorator does. The waits are cut short, or this would take a minute. */
const EVERY_LEVEL: RetryModuleOptions = {
  defaults: { retryAt: 'everyLevel', budget: false, backoff: '1ms' },
};

export async function retryStorm(report: Report): Promise<void> {
  report.scene('100 requests into a chain of five services, whose last is down');
  const storm = await run(report, 'every level retries', EVERY_LEVEL);
  const calm = await run(report, 'the defaults', {});
  const [[, stormy], [, calmed]] = [storm.at(-1)!, calm.at(-1)!];

  report.bars('Requests received, every level', storm);
  report.bars('Requests received, the defaults', calm, stormy);
  report.check('With every level retrying, the last service gets 8,100', stormy === 8100);
  report.check('With the defaults, it gets 300', calmed === 300);
}

async function run(report: Report, name: string, retry: RetryModuleOptions): Promise<Bar[]> {
  const { services, top, warehouse } = await startChain({
    health: 'down',
    relays: FOUR_RELAYS.map((relay) => [relay, retry]),
  });
  await report.during(
    `Running with: ${name}`,
    atOnce(100, () => statusOf(`${top.url}/stock`)),
    () => `${warehouse.arrivals.length} requests at the warehouse`,
  );
  report.keepMetrics(name, top);
  report.keepMetrics(name, services.at(-2)!);
  await stop(...services);
  return services.map((service) => [service.name, service.arrivals.length]);
}
