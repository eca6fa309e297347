// Whether the cost of a call stays flat as things grow. Each row runs in a process of its own.
import { measure } from '../calls/race.js';
import { printTable, times } from '../storm/report.js';
import { PARTS } from './parts.js';

const WORKER = new URL('worker.js', import.meta.url).href;
const whole = (number) => Math.round(number).toLocaleString('en');

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !Object.hasOwn(PARTS, name));
if (unknown !== undefined) {
  console.error(`There is no part '${unknown}'. Use any of: ${Object.keys(PARTS).join(', ')}.`);
  process.exit(2);
}

for (const part of asked.length > 0 ? asked : Object.keys(PARTS)) {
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
