import { realTime } from './real-time.js';
import { sweep } from './sweep.js';
import { targets } from './targets.js';

const PARTS = { targets, sweep, 'real-time': realTime };

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !Object.hasOwn(PARTS, name));
if (unknown !== undefined) {
  console.error(`There is no part '${unknown}'. Use any of: ${Object.keys(PARTS).join(', ')}.`);
  process.exit(2);
}
for (const name of asked.length > 0 ? asked : Object.keys(PARTS)) await PARTS[name]();
