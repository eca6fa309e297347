// Storms and overloads, against the built package with its default policy. It redraws both charts.
//
//   npm run bench:storm -- [targets | sweep | batches | overload | real-time]
//
// `overload` takes about six minutes, and the rest about ten. Time is simulated, with random arrivals and
// a round trip of 5 ms, except in `real-time` and the last table of `overload`. Load is requests per call,
// and "plain retry" is this library with `budget: false`.
import { chosenParts } from '../chosen-parts.js';
import { batches } from './batches.js';
import { overload } from './overload.js';
import { realTime } from './real-time.js';
import { sweep } from './sweep.js';
import { targets } from './targets.js';

const PARTS = { targets, sweep, batches, overload, 'real-time': realTime };

for (const name of chosenParts(PARTS)) await PARTS[name]();
