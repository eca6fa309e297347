import { decorated, library, startApp } from '../calls/app.js';
import { INTERFACES } from './interfaces.js';
import { bySize, expectEqual, perCall } from './timing.js';

const CALLS = 100_000;
const sizes = [1, 200];

/** V8 never forgets the shapes that a call site has seen, so each size is finished before the next. */
function spread({ now, settle }, makeClasses) {
  return async () => {
    const costs = [];
    for (const size of sizes) {
      const types = makeClasses(size, (n) => now(n));
      const app = await startApp(types);
      const instances = types.map((type) => app.get(type));
      const call = async (n) => expectEqual(await settle(instances[n % size].run(n)), n);
      costs.push(...(await bySize([size], () => perCall(CALLS, 1, call))));
    }
    return costs;
  };
}

const each = (decorator) => (length, method) =>
  Array.from({ length }, () => decorated(decorator, method));

function heirs(length, method) {
  const Base = decorated(library.Retryable(), method);
  return Array.from({ length }, () => class extends Base {});
}

export const classes = {
  title: 'Calls spread over classes: ns per call, by the number of classes',
  sizes,
  usual: 1,
  rows: {
    'no library': spread(
      INTERFACES.decorator,
      each(() => {}),
    ),
    decorator: spread(INTERFACES.decorator, each(library.Retryable())),
    'decorator, one inherited method': spread(INTERFACES.decorator, heirs),
    Observable: spread(INTERFACES.Observable, each(library.Retryable())),
  },
};
