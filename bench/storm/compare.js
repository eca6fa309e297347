import { percent } from '../report.js';
import { simulate, success } from './run.js';
import { ours, plain } from './subjects.js';

/** Our share of successes and plain retry's, over `least` calls or 100 seeds. */
export async function shares(scenario, least, counts = () => true) {
  const both = [];
  for (const subject of [ours, plain]) {
    let calls = [];
    for (let seed = 1; seed <= 100 && calls.length < least; seed++) {
      calls = calls.concat((await simulate(scenario, subject, seed)).calls.filter(counts));
    }
    both.push(success(calls));
  }
  return both;
}

export const besidePlain = ([share, ofPlain]) => `${percent(share)} (${percent(ofPlain)})`;

export const compare = async (...measured) => besidePlain(await shares(...measured));

export async function grid(rows, columns, label, cell) {
  const table = [];
  for (const row of rows) {
    table.push([label(row)]);
    for (const column of columns) table.at(-1).push(await cell(row, column));
  }
  return table;
}
