// Four scenarios over HTTP on loopback, each beside its simulation, to show how far that can be trusted.
//
// The overloaded server works through one queue at 200 requests a second, abandoned ones included. It gets
// 300 calls a second for 10 s and then 100; recovery runs from then to the last call that fails. Sending
// 1,000 real requests takes time, so fewer retries fall inside the blip than in the simulation.
import { check, percent, printTable, times } from '../report.js';
import { runOnLoopback, simulate } from './run.js';
import { batchIntoBlip, growingQueue, outage, slowTail } from './scenarios.js';
import { library, ours, plain } from './subjects.js';

/** Each subject has a server of its own. They run side by side unless one would crowd the other. */
async function bothWays(scenario, subjects) {
  const real = [];
  for (const subject of subjects) {
    real.push(runOnLoopback(scenario, subject));
    if (scenario.traffic[0].atOnce) await real.at(-1);
  }
  const results = (await Promise.all(real)).map((run, n) => ({ ...subjects[n], real: run }));
  for (const result of results) result.simulated = await simulate(scenario, result, 1);
  return results;
}

const rowsOf = (title, results, describe) =>
  results.map(({ name, real, simulated }) => [title, name, describe(real), describe(simulated)]);

const loadAndSuccess = (run) => `${times(run.load)}, ${percent(run.success)} succeed`;

/** Seconds from the end of the overload until no call fails, or undefined if they fail to the end. */
function secondsToRecover({ calls }) {
  const lastFailure = calls.findLast(({ ok }) => !ok);
  if (calls.at(-1).start - lastFailure.start < 5000) return undefined;
  return lastFailure.start / 1000 - growingQueue.traffic[0].seconds;
}

function p99({ calls }) {
  const durations = calls.map(({ start, end }) => end - start).sort((a, b) => a - b);
  return durations[Math.floor(durations.length * 0.99)];
}

async function outageRows() {
  const scenario = outage(100, 60);
  const results = await bothWays(scenario, [plain, ours]);
  check(results[1].real.load <= 1.1, `${scenario.title}: at most 1.1x`);
  return rowsOf(scenario.title, results, (run) => times(run.load));
}

async function blipRows() {
  const scenario = batchIntoBlip(1000, 150);
  const results = await bothWays(scenario, [plain, ours]);
  check(results[1].real.success >= 99, `${scenario.title}: at least 99%`);
  return rowsOf(scenario.title, results, loadAndSuccess);
}

async function recoveryRows() {
  const results = await bothWays(growingQueue, [
    plain,
    ours,
    library('No retry', { maxAttempts: 1 }),
  ]);
  check(secondsToRecover(results[1].real) !== undefined, 'recovery from overload');
  return rowsOf('Overloaded for 10 s', results, (run) => {
    const seconds = secondsToRecover(run);
    return seconds === undefined
      ? `still down after ${growingQueue.traffic[1].seconds} s`
      : `recovers in ${seconds.toFixed(1)} s`;
  });
}

async function hedgingRows() {
  const hedged = library("`hedge: { after: '40ms' }`", { idempotent: true, hedge: { after: 40 } });
  const results = await bothWays(slowTail, [library('No hedge', {}), hedged]);
  const [without, withHedge] = results.map(({ real }) => real);
  check(p99(without) >= 5 * p99(withHedge), 'hedging cuts p99 at least 5x');
  check(withHedge.load <= 1.1, 'hedging adds at most 10% more requests');
  return rowsOf(
    '5% slow tail',
    results,
    (run) => `p99 ${p99(run).toFixed(0)} ms, ${times(run.load)}`,
  );
}

export async function realTime() {
  const rows = [];
  for (const measure of [outageRows, blipRows, recoveryRows, hedgingRows]) {
    rows.push(...(await measure()));
  }
  printTable('Over HTTP on loopback', ['Scenario', 'Client', 'Real time', 'Simulated'], rows);
}
