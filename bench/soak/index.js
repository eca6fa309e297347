// Five HTTP services, writes and jobs on PostgreSQL, and a limit shared through Redis, all under random
// faults; and one call that never gives up. Any miss fails the run. No check depends on the machine's
// speed: a round goes on until it has seen enough, and so may outlast the time that was asked for.
import ms from 'ms';
import { check } from '../report.js';
import { loadLaunchers } from '../servers.js';
import { endless } from './endless.js';
import { handover } from './handover.js';
import { Soak } from './soak.js';

const SHORTEST_MS = 20_000;
const EXIT_WITHIN_MS = 120_000;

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

const launch = await loadLaunchers();
const postgres = await launch.postgres();
// With no file, so that a restart loses its data.
const redis = await launch.redis({ args: ['--appendonly', 'no'] });
const stopServers = () => Promise.all([postgres.stop(), redis.stop()]);
// After a crash. The signals are sent before anything is awaited.
process.once('exit', () => void stopServers());

const soak = new Soak(durationMs, { postgres, redis, startProxy: launch.faultyProxy });
await soak.run();

setTimeout(() => {
  check(
    false,
    `the process exits by itself, but is held by: ${process.getActiveResourcesInfo().join(', ')}`,
  );
  process.exit();
}, EXIT_WITHIN_MS).unref();
await soak.close();
await stopServers();
soak.report();
process.once('beforeExit', () => {
  console.log(
    `\nThe process exits by itself. ${process.exitCode ? 'Some checks FAILED.' : 'Every check passed.'}`,
  );
});
