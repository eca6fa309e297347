import { setImmediate as turn } from 'node:timers/promises';
import { INTERFACES } from './interfaces.js';
import { bySize, expectEqual, perCall } from './timing.js';

const CALLS = 20_000;
const sizes = [10, 1000, 100_000];
const BUSY = new Error('busy');

/** Starts `size` calls, whose methods answer only once all have been made. */
async function allHeld({ later, settle }, run, size) {
  let held = [];
  const work = () => later((answer) => (held ? held.push(answer) : answer(1)));
  const calls = Array.from({ length: size }, () => settle(run(work)));
  await turn();
  const answers = held;
  held = undefined;
  for (const answer of answers) answer(1);
  return Promise.all(calls);
}

/** Each call fails once. No timer can ring before all of them wait. */
function allBackingOff({ later, settle }, run, size) {
  const call = () => {
    let attempts = 0;
    return settle(run(() => later((answer, fail) => (attempts++ === 0 ? fail(BUSY) : answer(1)))));
  };
  return Promise.all(Array.from({ length: size }, call));
}

const STATES = {
  'in flight': [allHeld, {}],
  'in flight with attemptTimeout': [allHeld, { attemptTimeout: '1m' }],
  'waiting in backoff': [allBackingOff, { backoff: 1, budget: false }],
  'queued in a bulkhead': [allHeld, { bulkhead: { maxConcurrent: 1, maxQueue: sizes.at(-1) } }],
};

function crowd(form, gather, options) {
  return async () => {
    const run = await form.open(options);
    return costsOf(
      (size) => gather(form, run, size),
      gather === allBackingOff ? CALLS / 10 : CALLS,
    );
  };
}

function costsOf(batch, least) {
  return bySize(sizes, (size) =>
    perCall(least, size, async () =>
      expectEqual((await batch(size)).filter((n) => n === 1).length, size),
    ),
  );
}

export const crowds = {
  title: 'Many calls at once: ns per call, by their number',
  sizes,
  usual: 1000,
  rows: {
    'no library, in flight': async () => {
      await (
        await INTERFACES.decorator.open({})
      )(() => {});
      return costsOf((size) => allHeld(INTERFACES.decorator, async (work) => work(), size), CALLS);
    },
    ...Object.fromEntries(
      Object.entries(STATES).flatMap(([state, how]) =>
        Object.entries(INTERFACES).map(([name, form]) => [
          `${name}, ${state}`,
          crowd(form, ...how),
        ]),
      ),
    ),
  },
};
