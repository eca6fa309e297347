import { setTimeout as sleep } from 'node:timers/promises';
import { behindGateway, startChain } from '../stage/chain.js';
import { statusOf } from '../stage/load.js';
import type { Bar, Report } from '../stage/report.js';
import { stop } from '../stage/service.js';

export async function deadline(report: Report): Promise<void> {
  report.scene('The last service hangs, and the gateway allows each request 1.5 s');
  const { services, top } = await startChain({
    health: 'hanging',
    relays: behindGateway({ propagation: { deadline: '1.5s' } }),
  });

  const sentAt = performance.now();
  const status = await statusOf(`${top.url}/stock`);
  const answeredAt = performance.now();
  report.say(`The gateway answered ${status} after ${Math.round(answeredAt - sentAt)} ms.`);
  // Longer than any backoff that could still be running.
  await sleep(500);
  report.keepMetrics('hanging', top);
  await stop(...services);

  const told = services
    .slice(1)
    .map(({ name, arrivals }): Bar => [name, arrivals[0]?.deadlineMs ?? 0]);
  const late = services.flatMap(({ arrivals }) => arrivals).filter(({ at }) => at > answeredAt);
  report.bars('Deadline on the first request, ms', told, 1500);
  // The margins add up on the way back, and can leave one service the time for a short retry.
  report.say(`Requests received: ${services.map(({ arrivals }) => arrivals.length).join(', ')}.`);
  report.check(
    'Each hop is given less time than the one before',
    told.every(([, ms], hop) => ms > 0 && ms < (told[hop - 1]?.[1] ?? 1500)),
  );
  report.check('The client is told 504', status === 504);
  report.check(`No request is made after that answer (counted ${late.length})`, late.length === 0);
}
