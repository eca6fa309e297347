// Five services under random faults, and one call that never gives up. Any miss fails the run.
import ms from 'ms';
import { check } from '../report.js';
import { endless } from './endless.js';
import { handover } from './handover.js';
import { Soak } from './soak.js';

const SHORTEST_MS = 20_000;
const EXIT_WITHIN_MS = 30_000;

const [duration = '10m'] = process.argv.slice(2);
const durationMs = duration && ms(duration);
if (!(durationMs >= SHORTEST_MS)) {
  console.error(
    `Cannot soak for '${duration}'. Give ${ms(SHORTEST_MS)} or more, such as 30s or 10m.`,
  );
  process.exit(2);
}

process.on('unhandledRejection', (error) =>
  check(false, `no unhandled rejection: ${error?.stack ?? error}`),
);
process.on('warning', (warning) => check(false, `no process warning: ${warning.message}`));

await endless();
await handover();
const soak = new Soak(durationMs);
await soak.run();

setTimeout(() => {
  check(
    false,
    `the process exits by itself, but is held by: ${process.getActiveResourcesInfo().join(', ')}`,
  );
  process.exit();
}, EXIT_WITHIN_MS).unref();
await soak.close();
soak.report();
process.once('beforeExit', () => {
  console.log(
    `\nThe process exits by itself. ${process.exitCode ? 'Some checks FAILED.' : 'Every check passed.'}`,
  );
});
