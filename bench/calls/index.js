// Races the library against its peers, and prints Markdown. With --chart, redraws docs/benchmarks.svg.
import { writeFileSync } from 'node:fs';
import { printTable, times, whole } from '../report.js';
import { drawChart } from './chart.js';
import { measure, race } from './race.js';

const DECORATORS = ['nestjs-resilience', 'typescript-retry-decorator'];
const GUARDED = ['ours, guarded', 'cockatiel, guarded', 'opossum'];
const RETRIERS = ['cockatiel', 'p-retry', ...DECORATORS];

const succeeds = await race('succeeds', [
  'ours',
  'als',
  'als, as a decorator',
  ...RETRIERS,
  ...GUARDED,
  'cockatiel, guarded, no abort',
  'execute',
  'execute, inline options',
  'bare',
  'bare, once a call has run',
]);
const yields = await race('yields', ['ours', 'als', ...GUARDED]);
const emits = await race('emits', ['ours, Observable', 'ours, unannotated Observable', 'rxjs']);
const generates = await race('generates', ['ours, async iterable', 'bare generator']);
const failsTwice = await race('failsTwice', ['ours, no wait', 'try and catch', ...RETRIERS]);
const heap = {
  ours: await measure('heap.js', 'ours, long wait'),
  cockatiel: await measure('heap.js', 'cockatiel, long wait'),
  '2 KB': 2048,
};

const fastest = (costs, names) => names.reduce((a, b) => (costs[a] <= costs[b] ? a : b));

/** `most` is the target for our cost over theirs. */
function row(measured, costs, ours, theirs, most) {
  const ratio = costs[ours] / costs[theirs];
  const verdict = most ? `${times(most)}: ${ratio <= most ? 'met' : '**missed**'}` : '';
  return [measured, whole(costs[ours]), theirs, whole(costs[theirs]), times(ratio), verdict];
}

printTable(
  `Node ${process.versions.node}`,
  ['Measure', 'Ours', 'Against', 'Theirs', 'Ours / theirs', 'Target'],
  [
    row('Success', succeeds, 'ours', 'als', 2),
    row('Success', succeeds, 'ours', 'als, as a decorator'),
    row('Success', succeeds, 'ours', fastest(succeeds, DECORATORS), 1 / 2.5),
    row('Success', succeeds, 'ours', 'cockatiel'),
    row('Success, method yields', yields, 'ours', 'als'),
    row('`execute`', succeeds, 'execute', 'p-retry'),
    row('`execute`, inline options', succeeds, 'execute, inline options', 'p-retry'),
    row('Guarded', succeeds, 'ours, guarded', 'cockatiel, guarded', 1 / 8),
    row('Guarded', succeeds, 'ours, guarded', 'cockatiel, guarded, no abort'),
    row('Guarded', succeeds, 'ours, guarded', 'opossum'),
    row('Guarded, method yields', yields, 'ours, guarded', 'cockatiel, guarded'),
    row('Guarded, method yields', yields, 'ours, guarded', 'opossum'),
    row('Observable', emits, 'ours, Observable', 'rxjs'),
    row('Observable, unannotated', emits, 'ours, unannotated Observable', 'rxjs'),
    row('Async iterable', generates, 'ours, async iterable', 'bare generator'),
    row('Fails twice', failsTwice, 'ours, no wait', fastest(failsTwice, RETRIERS)),
    row('Fails twice', failsTwice, 'ours, no wait', 'try and catch'),
    row('Heap of a waiting call', heap, 'ours', 'cockatiel'),
    row('Heap of a waiting call', heap, 'ours', '2 KB', 1),
    row('Any other `await`', succeeds, 'bare, once a call has run', 'bare'),
  ],
);

if (process.argv.includes('--chart')) {
  const bars = (names) => names.map((name) => [name, succeeds[name]]);
  const chart = drawChart(`Nanoseconds per successful call, Node ${process.versions.node}`, [
    ['Retry alone', bars(['ours', 'als', ...RETRIERS])],
    ['With timeout, breaker and bulkhead', bars(GUARDED)],
  ]);
  writeFileSync(new URL('../../docs/benchmarks.svg', import.meta.url), chart);
}
