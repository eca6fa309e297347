export const whole = (number) => Math.round(number).toLocaleString('en');
export const times = (load) => `${load.toFixed(2)}x`;
export const percent = (share) => `${share.toFixed(1)}%`;
export const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Prints Markdown, as the docs have it. */
export function printTable(title, head, rows) {
  const lines = [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`);
  console.log(`\n### ${title}\n\n${lines.join('\n')}`);
}

/** A missed target fails the run, after all is printed. */
export function check(met, target) {
  if (met) return;
  console.error(`MISSED: ${target}`);
  process.exitCode = 1;
}
