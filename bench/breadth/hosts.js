import { INTERFACES } from './interfaces.js';
import { bySize, expectEqual, perCall } from './timing.js';

const CALLS = 100_000;
const sizes = [10, 1000, 10_000, 100_000];
const GUARDS = { circuitBreaker: true, bulkhead: { maxConcurrent: 10 } };

/** The hosts take turns, which is the worst order for a list that forgets the least recently used. */
function perHost({ open, now, settle }, options) {
  return async () => {
    const names = Array.from({ length: sizes.at(-1) }, (_, n) => `host-${n}.example.com`);
    let host;
    const runs = new Map();
    for (const size of sizes) runs.set(size, await open({ ...options, dependency: () => host }));
    return bySize(sizes, (size) => {
      const run = runs.get(size);
      return perCall(CALLS, 1, async (n) => {
        host = names[n % size];
        expectEqual(await settle(run(() => now(n))), n);
      });
    });
  };
}

export const hosts = {
  title: 'A dependency for each host: ns per call, by the number of hosts',
  sizes,
  usual: 1000,
  rows: {
    ...Object.fromEntries(
      Object.entries(INTERFACES).map(([name, form]) => [name, perHost(form, {})]),
    ),
    'decorator, with breaker and bulkhead': perHost(INTERFACES.decorator, GUARDS),
  },
};
