// Draws docs/backoff.svg from the built package's own schedules.
import { writeFileSync } from 'node:fs';
import { Backoff } from '../dist/esm/backoff/backoff.js';
import { readBackoff } from '../dist/esm/backoff/read-backoff.js';
import { Setting } from '../dist/esm/settings/setting.js';

const STRATEGIES = {
  "fixed('3s')": Backoff.fixed('3s'),
  "linear('3s')": Backoff.linear('3s'),
  "random('1s', '10s')": Backoff.random('1s', '10s'),
  'exponential(200), the default': Backoff.exponential(200),
  "exponential('1s')": Backoff.exponential('1s'),
  "decorrelated('1s')": Backoff.decorrelated('1s'),
};
const WAITS = 8;
const PANEL = { width: 270, height: 190 };
const x = (failed) => 45 + (failed - 1) * 29;
const y = (ms) => 150 - (ms / 30_000) * 115;
const text = (left, top, anchor, content) =>
  `<text x="${left}" y="${top}" text-anchor="${anchor}">${content}</text>`;

/** The points of the waits when every random draw is `luck`. */
function curve(backoff, luck) {
  Math.random = () => luck;
  const schedule = readBackoff(backoff, new Setting('plot'));
  let wait;
  return Array.from({ length: WAITS }, (_, i) => {
    wait = schedule.wait(i + 1, undefined, wait);
    return `${x(i + 1)},${y(wait).toFixed(1)}`;
  });
}

function panel([title, backoff], index) {
  const grid = [0, 10, 20, 30].map(
    (s) =>
      `<path d="M${x(1)} ${y(s * 1000).toFixed(1)}H${x(WAITS)}" stroke="#ddd"/>${text(38, Math.round(y(s * 1000)) + 4, 'end', `${s} s`)}`,
  );
  const ticks = Array.from({ length: WAITS }, (_, i) => text(x(i + 1), 166, 'middle', i + 1));
  const range = [...curve(backoff, 0), ...curve(backoff, 1).reverse()];
  return `<g transform="translate(${(index % 3) * PANEL.width} ${Math.floor(index / 3) * PANEL.height})">
${text(x(1), 22, 'start', title)}${grid.join('')}${ticks.join('')}
<polygon points="${range.join(' ')}" fill="#0072b2" opacity="0.2"/>
<polyline points="${curve(backoff, 0.5).join(' ')}" fill="none" stroke="#0072b2" stroke-width="2"/></g>`;
}

const [width, height] = [3 * PANEL.width, 2 * PANEL.height + 16];
writeFileSync(
  'docs/backoff.svg',
  `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
${Object.entries(STRATEGIES).map(panel).join('\n')}
${text(width / 2, height - 8, 'middle', 'The wait after each failed attempt. The band is the range of the jitter.')}
</svg>\n`,
);
