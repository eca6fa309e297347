import type { DeferredCounts } from 'nestjs-retryable/deferred';
import { OrdersController } from '../orders/orders.controller.js';
import { OrdersModule } from '../orders/orders.module.js';
import { BadNetwork } from '../stage/bad-network.js';
import { atOnce, statusOf, until } from '../stage/load.js';
import type { Report } from '../stage/report.js';
import { startService, stop } from '../stage/service.js';
import { startSubprocess, type Subprocess } from '../stage/subprocess.js';

const PAYMENTS = 20;
const DECLINED = 5;

export function startDatabase(): Promise<Subprocess> {
  // Optimising the WebAssembly would cost more than so short a run gains from it.
  return startSubprocess(new URL('../stage/database.js', import.meta.url), [], ['--liftoff-only']);
}

export async function payments(report: Report, database: Subprocess): Promise<void> {
  report.scene('Payments while the order service is down, and the payment service crashes');
  const network = new BadNetwork();
  const orders = await startService('orders', OrdersModule, {
    prepare: (app) => app.use(network.middleware),
  });
  const { paid } = orders.app.get(OrdersController);
  const startPayments = (): Promise<Subprocess> =>
    startSubprocess(new URL('../payments/main.js', import.meta.url), [database.url, orders.url]);

  report.say(`Taking ${PAYMENTS} payments, with the order service out of reach ...`);
  const first = await startPayments();
  const answers = await atOnce(PAYMENTS, (id) => statusOf(`${first.url}/payments/${id}`, 'POST'));
  const taken = answers.filter((status) => status === 202).length;
  report.say(`Rolling back ${DECLINED} more, each after its notification was stored ...`);
  const refusals = await atOnce(DECLINED, (id) =>
    statusOf(`${first.url}/payments/${PAYMENTS + id}?card=expired`, 'POST'),
  );
  const rolledBack = refusals.filter((status) => status === 402).length;
  await until('notifications fail', () => network.counts.cutOff >= PAYMENTS);

  report.say('Killing the payment process, and starting another ...');
  await first.kill();
  const second = await startPayments();
  network.cutOff = false;
  const { deadLetters } = await report.during(
    'The order service is back, and drops every third reply',
    drained(second),
    () => `${paid.length} orders marked paid`,
  );
  const committed = (await (await fetch(`${second.url}/payments`)).json()) as string[];
  await second.kill();
  await stop(orders);

  report.bars('Counted by the two services', [
    ['payments taken', taken],
    ['payments rolled back', rolledBack],
    ['requests lost in the outage', network.counts.cutOff],
    ['requests received', network.counts.received],
    ['replies dropped', network.counts.repliesDropped],
    ['orders marked paid', paid.length],
  ]);
  report.check(
    'No payment is lost',
    taken === PAYMENTS && committed.length === taken && committed.every((id) => paid.includes(id)),
  );
  report.check(
    'No order is marked paid after a rollback',
    rolledBack === DECLINED && paid.every((id) => committed.includes(id)),
  );
  report.check('No order is marked paid twice', new Set(paid).size === paid.length);
  report.check('No notification is left as a dead letter', deadLetters === 0);
}

async function drained({ url }: Subprocess): Promise<DeferredCounts> {
  let counts!: DeferredCounts;
  await until('every notification is delivered', async () => {
    counts = (await (await fetch(`${url}/notifications`)).json()) as DeferredCounts;
    return counts.waiting + counts.active + counts.delayed === 0;
  });
  return counts;
}
