// Races the library against its peers, and prints Markdown. Name groups to run only those, as in
// `node bench/calls/index.js execute failure`. With --chart, `success` redraws docs/benchmarks.svg.
//
// Each subject has a process of its own, and they take turns at short slices of calls made one after
// another. A figure is the median of five fresh processes. `bench/package.json` pins the peers, and
// `subjects.js` sets them up with logging off. No method reads its `signal` or `idempotencyKey`, which
// are made only on request, and "fails twice" runs with `budget: false`.
import { writeFileSync } from 'node:fs';
import { printTable, times, whole } from '../report.js';
import { drawChart } from './chart.js';
import { measure, race } from './race.js';

const DECORATORS = ['nestjs-resilience', 'typescript-retry-decorator'];
const GUARDED = ['ours, guarded', 'cockatiel, guarded', 'opossum'];
const RETRIERS = ['cockatiel', 'p-retry', ...DECORATORS];
const OPTIONS = ['inline options', 'varied options', 'closures', '500 hosts', 'signal'];

const fastest = (costs, names) => names.reduce((a, b) => (costs[a] <= costs[b] ? a : b));

/** `most` is the target for our cost over theirs. */
function row(measured, costs, ours, theirs, most) {
  const ratio = costs[ours] / costs[theirs];
  const faster = most < 1 ? ` (${times(1 / ratio)} faster)` : '';
  const target = most < 1 ? `${times(1 / most)} faster` : most && times(most);
  const verdict = most ? `${target}: ${ratio <= most ? 'met' : '**missed**'}` : '';
  const cells = [whole(costs[ours]), theirs, whole(costs[theirs]), times(ratio) + faster];
  return [measured, ...cells, verdict];
}

function redrawChart(costs) {
  const bars = (names) => names.map((name) => [name, costs[name]]);
  const chart = drawChart(`Nanoseconds per successful call, Node ${process.versions.node}`, [
    ['Retry alone', bars(['ours', 'als', ...RETRIERS])],
    ['With timeout, breaker and bulkhead', bars(GUARDED)],
  ]);
  writeFileSync(new URL('../../docs/benchmarks.svg', import.meta.url), chart);
}

/** Each gives its rows. */
const GROUPS = {
  async success() {
    const others = ['als', 'cockatiel, guarded, no abort'];
    const costs = await race('succeeds', ['ours', ...RETRIERS, ...GUARDED, ...others]);
    if (process.argv.includes('--chart')) redrawChart(costs);
    return [
      row('Success', costs, 'ours', fastest(costs, DECORATORS), 1 / 2.5),
      row('Success', costs, 'ours', 'als'),
      row('Success', costs, 'ours', 'cockatiel'),
      row('Success', costs, 'ours', 'p-retry'),
      row('Guarded', costs, 'ours, guarded', 'cockatiel, guarded', 1 / 6),
      row('Guarded', costs, 'ours, guarded', 'cockatiel, guarded, no abort'),
      row('Guarded', costs, 'ours, guarded', 'opossum'),
    ];
  },

  async execute() {
    const subjects = [...OPTIONS, 'guarded'].map((options) => `execute, ${options}`);
    const costs = await race('succeeds', ['ours', 'ours, guarded', 'execute', ...subjects]);
    return [
      row('`execute`', costs, 'execute', 'ours'),
      ...OPTIONS.map((each) => row(`\`execute\`, ${each}`, costs, `execute, ${each}`, 'ours', 1.5)),
      row('`execute`, guarded', costs, 'execute, guarded', 'ours, guarded', 1.5),
    ];
  },

  async failure() {
    const subjects = ['ours, no wait', ...RETRIERS];
    const plain = await race('failsTwice', [...subjects, 'try and catch']);
    const reset = await race('resetTwice', subjects);
    return [
      row('Fails twice', plain, 'ours, no wait', fastest(plain, RETRIERS), 1.5),
      row('Fails twice', plain, 'ours, no wait', 'try and catch'),
      row('Fails twice, with a cause', reset, 'ours, no wait', fastest(reset, RETRIERS), 1.5),
    ];
  },

  async yields() {
    const costs = await race('yields', ['ours', 'als', ...GUARDED]);
    return [
      row('Success, method yields', costs, 'ours', 'als'),
      row('Guarded, method yields', costs, 'ours, guarded', 'cockatiel, guarded'),
      row('Guarded, method yields', costs, 'ours, guarded', 'opossum'),
    ];
  },

  async streams() {
    const emits = await race('emits', ['ours, Observable', 'ours, unannotated Observable', 'rxjs']);
    const iterables = ['ours, async iterable', 'bare generator'];
    return [
      row('Observable', emits, 'ours, Observable', 'rxjs'),
      row('Observable, unannotated', emits, 'ours, unannotated Observable', 'rxjs'),
      row('Async iterable, 1 value', await race('generates', iterables), ...iterables),
      row('Async iterable, 100 values', await race('generatesMany', iterables), ...iterables),
    ];
  },

  async bystanders() {
    const subjects = ['bare, once a call has run', 'bare'];
    return [row('Any other `await`', await race('succeeds', subjects), ...subjects)];
  },

  async heap() {
    const bytes = {
      ours: await measure('heap.js', 'ours, long wait'),
      cockatiel: await measure('heap.js', 'cockatiel, long wait'),
      '2 KB': 2048,
    };
    return [
      row('Heap of a waiting call', bytes, 'ours', 'cockatiel'),
      row('Heap of a waiting call', bytes, 'ours', '2 KB', 1),
    ];
  },
};

const named = process.argv.slice(2).filter((arg) => arg !== '--chart');
const unknown = named.find((name) => !Object.hasOwn(GROUPS, name));
if (unknown) throw new Error(`${unknown} is none of ${Object.keys(GROUPS).join(', ')}`);

const rows = [];
for (const name of named.length > 0 ? named : Object.keys(GROUPS)) {
  rows.push(...(await GROUPS[name]()));
}
printTable(
  `Node ${process.versions.node}`,
  ['Measure', 'Ours', 'Against', 'Theirs', 'Ours / theirs', 'Target'],
  rows,
);
