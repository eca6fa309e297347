import { chosenParts } from '../chosen-parts.js';
import { batches } from './batches.js';
import { overload } from './overload.js';
import { realTime } from './real-time.js';
import { sweep } from './sweep.js';
import { targets } from './targets.js';

const PARTS = { targets, sweep, batches, overload, 'real-time': realTime };

for (const name of chosenParts(PARTS)) await PARTS[name]();
