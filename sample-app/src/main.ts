import { breaker } from './scenes/breaker.scene.js';
import { budget } from './scenes/budget.scene.js';
import { checkout } from './scenes/checkout.scene.js';
import { deadline } from './scenes/deadline.scene.js';
import { maintenance } from './scenes/maintenance.scene.js';
import { metrics } from './scenes/metrics.scene.js';
import { overload } from './scenes/overload.scene.js';
import { payments, startDatabase } from './scenes/payments.scene.js';
import { retryAfter } from './scenes/retry-after.scene.js';
import { retryStorm } from './scenes/retry-storm.scene.js';
import { Report } from './stage/report.js';

const report = new Report();
// It takes a few seconds to start, which the other scenes can hide.
const database = startDatabase();

for (const scene of [
  retryStorm,
  deadline,
  retryAfter,
  maintenance,
  metrics,
  budget,
  breaker,
  overload,
]) {
  await scene(report);
}
await checkout(report, await database);
await payments(report, await database);
await (await database).kill();

const verdict = report.broken.length === 0 ? 'Every promise was kept' : 'A promise was broken';
console.log(`\n${verdict}, in ${Math.round(process.uptime())} s. To try it by hand: npm run serve`);
process.exitCode = report.broken.length === 0 ? 0 : 1;
