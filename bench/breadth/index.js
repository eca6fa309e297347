// Whether the cost of a call stays flat as things grow. Each row runs in a process of its own.
//
// It does not in three places. With tens of thousands of calls alive, the garbage collector takes more,
// as it does for that many plain promises. A write is counted in every call above it, so its cost grows
// with its depth. Beyond the 10,000 hosts that are kept, a forgotten host's state is built again.
import { measure } from '../calls/race.js';
import { chosenParts } from '../chosen-parts.js';
import { printTable, times, whole } from '../report.js';
import { PARTS } from './parts.js';

const WORKER = new URL('worker.js', import.meta.url).href;

for (const part of chosenParts(PARTS)) {
  const { title, sizes, usual, rows } = PARTS[part];
  const lines = [];
  for (const row of Object.keys(rows)) {
    const costs = await measure(WORKER, part, row);
    lines.push([row, ...costs.map(whole), times(costs.at(-1) / costs[sizes.indexOf(usual)])]);
  }
  printTable(
    title,
    ['', ...sizes.map(whole), `${whole(sizes.at(-1))} against ${whole(usual)}`],
    lines,
  );
}
