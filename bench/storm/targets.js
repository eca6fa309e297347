// The budget beside models of three published ones, with the same attempts and backoff. `subjects.js` has
// their parameters. The overloaded server answers its capacity in each 100 ms, and sheds the rest. A target
// must hold for the worst seed.
import { writeFileSync } from 'node:fs';
import { drawChart } from './chart.js';
import { check, mean, percent, printTable, times } from '../report.js';
import { simulate } from './run.js';
import { batchIntoBlip, outage, overload, randomFailures } from './scenarios.js';
import { models, ours, plain } from './subjects.js';

const SEEDS = 20;
const SUBJECTS = [plain, ...models, ours];

const loadAtMost = (most) => ({
  target: `at most ${most}x`,
  figure: (run) => run.load,
  format: times,
  worst: Math.max,
  meets: (load) => load <= most,
});
const successOf = (target, meets) => ({
  target,
  figure: (run) => run.success,
  format: percent,
  worst: Math.min,
  meets,
});

const TARGETS = {
  outage: { scenario: outage(1000, 30), ...loadAtMost(1.05) },
  quietOutage: { scenario: outage(100, 60), ...loadAtMost(1.1) },
  random: {
    scenario: randomFailures(30, 1000),
    ...successOf('within 0.5 points of plain', (share, ofPlain) => share >= ofPlain - 0.5),
  },
  blip: { scenario: batchIntoBlip(1000, 150), ...successOf('at least 99%', (s) => s >= 99) },
  overload: { scenario: overload(1500, 30, 1000), ...loadAtMost(1.4) },
};

export async function targets() {
  const rows = [];
  const firstRuns = {};
  for (const [key, { scenario, target, figure, format, worst, meets }] of Object.entries(TARGETS)) {
    const figures = new Map(SUBJECTS.map((subject) => [subject, []]));
    firstRuns[key] = [];
    for (const subject of SUBJECTS) {
      for (let seed = 1; seed <= SEEDS; seed++) {
        const run = await simulate(scenario, subject, seed);
        figures.get(subject).push(figure(run));
        if (seed === 1) firstRuns[key].push({ name: subject.name, ...run });
      }
    }
    const worstSeed = worst(...figures.get(ours));
    check(meets(worstSeed, mean(figures.get(plain))), `${scenario.title}: ${target}`);
    const means = SUBJECTS.map((subject) => format(mean(figures.get(subject))));
    rows.push([scenario.title, ...means, format(worstSeed), target]);
  }
  const names = SUBJECTS.map(({ name }) => name);
  printTable(`Mean of ${SEEDS} seeds`, ['Scenario', ...names, 'Its worst seed', 'Target'], rows);

  const panels = ['outage', 'overload', 'blip'].map((key) => ({
    ...TARGETS[key].scenario,
    runs: firstRuns[key],
  }));
  writeFileSync(new URL('../../docs/protection-load.svg', import.meta.url), drawChart(panels));
}
