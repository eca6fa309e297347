import { Pool } from 'pg';
import { CheckoutModule } from '../checkout/checkout.module.js';
import { CheckoutService } from '../checkout/checkout.service.js';
import { ShippingController } from '../checkout/shipping.controller.js';
import { ShippingModule } from '../checkout/shipping.module.js';
import { succeeds } from '../stage/load.js';
import { startMailServer } from '../stage/mail-server.js';
import type { Report } from '../stage/report.js';
import { startService, stop } from '../stage/service.js';
import type { Subprocess } from '../stage/subprocess.js';

type Way = 'inPlainLoop' | 'retriedWhole' | 'retriedByStep';
type Result = [outcome: 'succeeded' | 'failed', rows: number, emails: number];

export async function checkout(report: Report, database: Subprocess): Promise<void> {
  report.scene('A checkout inserts an order, sends an email, and calls a service that fails twice');
  const mail = await startMailServer();
  const shipping = await startService('shipping', ShippingModule);
  const shop = await startService(
    'shop',
    CheckoutModule.using(database.url, mail.url, shipping.url),
  );
  const pool = shop.app.get(Pool);
  await pool.query('CREATE TABLE orders (customer text)');

  async function run(way: Way, customer: string): Promise<Result> {
    shipping.app.get(ShippingController).failuresLeft = 2;
    const succeeded = await succeeds(shop.app.get(CheckoutService)[way](customer));
    const { rows } = await pool.query('SELECT * FROM orders WHERE customer = $1', [customer]);
    const emails = mail.recipients.filter((recipient) => recipient === customer);
    return [succeeded ? 'succeeded' : 'failed', rows.length, emails.length];
  }

  report.say('Checking out once with each way to retry ...');
  const loop = await run('inPlainLoop', 'ann@shop.test');
  const whole = await run('retriedWhole', 'bob@shop.test');
  const byStep = await run('retriedByStep', 'eve@shop.test');
  await stop(shop, shipping);
  await mail.stop();

  report.table([
    ['Retried by', 'checkout', 'rows', 'emails'],
    ['  a plain loop', ...loop],
    ['  @Retryable on the checkout', ...whole],
    ['  @Retryable on the flaky call', ...byStep],
  ]);
  report.check('A plain loop makes three orders and three emails', loop.join() === 'succeeded,3,3');
  report.check('@Retryable repeats neither the order nor the email', whole.join() === 'failed,1,1');
  report.check('On the flaky call alone, it also succeeds', byStep.join() === 'succeeded,1,1');
}
