import { setTimeout as sleep } from 'node:timers/promises';
import { NextServiceClient } from '../chain/next-service.client.js';
import { startChain } from '../stage/chain.js';
import { succeeds } from '../stage/load.js';
import type { Report } from '../stage/report.js';
import { stop } from '../stage/service.js';

export async function maintenance(report: Report): Promise<void> {
  report.scene('A dependency is down for maintenance, shortened to two seconds');
  const { services, top, warehouse, controls } = await startChain({
    health: 'down',
    relays: [['inventory']],
  });
  const client = top.app.get(NextServiceClient);
  const received = (): number => warehouse.arrivals.length;

  const ordinarySucceeded = await succeeds(client.stock());
  const ordinary = received();
  const patientCall = succeeds(client.stockWheneverReady());
  await report.during('Waiting it out', sleep(2000), () => `${received() - ordinary} attempts`);
  controls.mend();
  const patientSucceeded = await patientCall;
  report.keepMetrics('maintenance', top);
  await stop(...services);

  report.bars('Requests received', [
    ['from a call with the defaults', ordinary],
    ['from one with maxAttempts: Infinity', received() - ordinary],
  ]);
  report.check('The first call gives up after three', !ordinarySucceeded && ordinary === 3);
  report.check('The second outlasts the maintenance', patientSucceeded);
}
