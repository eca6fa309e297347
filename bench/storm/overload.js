// The adaptive bulkhead beside models of three published limiters, then in other settings, then over HTTP.
// `overload-scenarios.js` defines the server, the capacity used and the recovery.
//
// The rule's constants were chosen on a lighter model of the first two overloads, and of 2, 10 and 50
// workers, 1.2x to 10x load, several callers, and timeouts of 1.25 to 30 times the work. So the other
// settings are mostly new points within that range. Only 200 workers, 5 ms of work and the 40x timeout lie
// outside it.
//
// Two of them miss the target for recovery, and fail the run. With 2 s of work, the one attempt that finds
// the backlog gone itself takes that long. With a timeout of 1.5 times the work, rounds are often late at
// any load.
import { writeFileSync } from 'node:fs';
import { check, mean, percent, printTable } from '../report.js';
import { drawChart } from './chart.js';
import { adaptive, limiterModels, several, unlimited } from './limiters.js';
import { fifthTimesOut, HEALTHY, overloaded, SPREADS } from './overload-scenarios.js';
import { runOnLoopback, simulate } from './run.js';

const SEEDS = 20;
const SWEEP_SEEDS = 3;
const SUBJECTS = [unlimited, ...limiterModels, adaptive];
const MOST_SECONDS_TO_RECOVER = 2;

const OVERLOADS = [
  { title: 'Load 1.5x', settings: {}, target: 95 },
  { title: 'Server 4x slower', settings: { slower: 4, load: 0.8 }, target: 90 },
];

/** Each differs from 10 workers, 50 ms of work, a timeout of ten times that, 1.5x load and one caller. */
const SWEEP = {
  '2 workers': { workers: 2 },
  '5 workers': { workers: 5 },
  '40 workers': { workers: 40 },
  '200 workers': { workers: 200 },
  '5 ms of work': { workMs: 5 },
  '400 ms of work': { workMs: 400 },
  '2 s of work': { workMs: 2000 },
  'Load 1.2x': { load: 1.2 },
  'Load 2x': { load: 2 },
  'Load 5x': { load: 5 },
  'Load 10x': { load: 10 },
  '2 workers, 2 s of work, load 10x': { workers: 2, workMs: 2000, load: 10 },
  '200 workers, 5 ms of work, load 1.2x': { workers: 200, workMs: 5, load: 1.2 },
  '3 callers': { callers: 3 },
  '10 callers': { callers: 10 },
  '10 callers, load 5x': { callers: 10, load: 5 },
  '10 callers, server 4x slower': { callers: 10, slower: 4, load: 0.8 },
  '2 callers, 2 workers': { callers: 2, workers: 2 },
  'Exponential times of work': { spread: SPREADS.exponential },
  'Timeout 40x the work': { timeoutMs: 2000 },
  'Timeout 2x the work': { timeoutMs: 100 },
  'Timeout 1.5x the work': { timeoutMs: 75 },
};

/** They end while the server still has its backlog, so only recovery is measured. */
const SPIKES = {
  'Load 10x for 2 timeouts': { load: 10, lasts: 2 },
  'The same with 10 callers': { load: 10, lasts: 2, callers: 10 },
  'The same with 2 s of work': { load: 10, lasts: 2, workMs: 2000 },
};

const seconds = (value) => (value < Infinity ? `${value.toFixed(1)} s` : 'not by the end');

async function overSeeds(seeds, measure) {
  const figures = [];
  for (let seed = 1; seed <= seeds; seed++) figures.push(await measure(seed));
  return figures;
}

async function targetRow(title, target, measure) {
  const figures = [];
  for (const subject of SUBJECTS) {
    figures.push(await overSeeds(SEEDS, (seed) => measure(subject, seed)));
  }
  const worstSeed = Math.min(...figures.at(-1));
  check(worstSeed >= (target ?? 0), `${title}: at least ${target}%`);
  return [title, ...[...figures.map(mean), worstSeed].map(percent), target ? `${target}%` : 'none'];
}

async function targets() {
  const rows = [];
  for (const { title, settings, target } of OVERLOADS) {
    const scenario = overloaded(settings);
    const measure = async (...run) => scenario.capacityUsed(await simulate(scenario, ...run));
    rows.push(await targetRow(title, target, measure));
  }
  for (const scenario of [...HEALTHY, fifthTimesOut]) {
    const measure = async (...run) => (await simulate(scenario, ...run)).success;
    rows.push(await targetRow(scenario.title, HEALTHY.includes(scenario) && 99.5, measure));
  }
  const names = SUBJECTS.map(({ name }) => name);
  printTable(`Mean of ${SEEDS} seeds`, ['Scenario', ...names, 'Its worst seed', 'Target'], rows);
}

async function sweepRow(title, { callers = 1, ...settings }) {
  const runs = await overSeeds(SWEEP_SEEDS, async (seed) => {
    const scenario = overloaded(settings);
    const run = await simulate(scenario, several(callers, adaptive), seed);
    return {
      used: [scenario.capacityUsed(run), scenario.capacityUsedInSecondHalf(run)],
      recovery: scenario.secondsToRecover(run),
    };
  });
  const recovery = Math.max(...runs.map((run) => run.recovery));
  check(recovery <= MOST_SECONDS_TO_RECOVER, `${title}: recovery in ${MOST_SECONDS_TO_RECOVER} s`);
  const used = [0, 1].map((n) => percent(Math.min(...runs.map((run) => run.used[n]))));
  return [title, ...(title in SPIKES ? ['', ''] : used), seconds(recovery)];
}

async function sweep() {
  const rows = [];
  for (const row of Object.entries({ ...SWEEP, ...SPIKES })) rows.push(await sweepRow(...row));
  const head = ['Setting', 'Capacity used', 'In the second half', 'Recovery'];
  printTable(`The adaptive bulkhead, worst of ${SWEEP_SEEDS} seeds`, head, rows);
}

async function realTime() {
  const rows = [];
  for (const { title, settings, target } of OVERLOADS) {
    for (const subject of [unlimited, adaptive]) {
      const scenario = overloaded(settings);
      const run = await runOnLoopback(scenario, subject);
      const [used, recovery] = [scenario.capacityUsed(run), scenario.secondsToRecover(run)];
      const met = used >= target && recovery <= MOST_SECONDS_TO_RECOVER;
      check(met || subject === unlimited, `${title}, in real time: ${target}%, and recovery`);
      rows.push([title, subject.name, percent(used), seconds(recovery)]);
    }
  }
  printTable('Over HTTP on loopback', ['Scenario', 'Client', 'Capacity used', 'Recovery'], rows);
}

const successesPerSecond = {
  caption: 'Calls that succeed, a second',
  x: { max: 42, unit: ' s' },
  y: { max: 240, unit: '' },
  points: ({ calls }) =>
    Array.from({ length: 42 }, (_, second) => [
      second + 0.5,
      calls.filter(({ ok, end }) => ok && Math.floor(end / 1000) === second).length,
    ]),
};

async function chart() {
  const panels = [];
  const overloads = OVERLOADS.map(({ title, settings }) => ({
    ...overloaded(settings),
    title: `${title}, from 2 to 32 s`,
  }));
  const healthy = { ...HEALTHY[2], title: 'Healthy, at 60% of the timeout' };
  for (const scenario of [
    ...overloads,
    { ...healthy, traffic: [{ perSecond: 100, seconds: 42 }] },
  ]) {
    const runs = [];
    for (const each of SUBJECTS) runs.push({ ...each, ...(await simulate(scenario, each, 1)) });
    panels.push({ ...scenario, plot: successesPerSecond, runs });
  }
  const svg = drawChart(panels, 'AIMD, Gradient2 and Vegas');
  writeFileSync(new URL('../../docs/overload.svg', import.meta.url), svg);
}

export async function overload() {
  for (const part of [targets, chart, sweep, realTime]) await part();
}
