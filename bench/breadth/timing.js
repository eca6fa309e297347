import { median } from '../report.js';

const WARM_UP_SAMPLES = 2;
const MOST_ROUNDS = 5;
const NANOSECONDS_PER_SIZE = 0.3e9;

/** Nanoseconds of processor time, garbage collection included and waits left out. */
async function processorTime(work) {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return (user + system) * 1000;
}

/** The median of `sample(size)` for each size. The sizes take turns, and a slow one has fewer. */
export async function bySize(sizes, sample) {
  for (let n = 0; n < WARM_UP_SAMPLES; n++) await sample(sizes[0]);
  const runs = sizes.map((size) => ({ size, spent: 0, samples: [] }));
  for (let round = 0; round < MOST_ROUNDS; round++) {
    for (const run of runs.filter(({ spent }) => spent < NANOSECONDS_PER_SIZE)) {
      run.spent += await processorTime(async () => run.samples.push(await sample(run.size)));
    }
  }
  return runs.map(({ samples }) => median(samples));
}

/** Nanoseconds per call of `batch`, which makes `size` calls, repeated to make at least `least`. */
export async function perCall(least, size, batch) {
  const batches = Math.ceil(least / size);
  const time = await processorTime(async () => {
    for (let n = 0; n < batches; n++) await batch(n);
  });
  return time / (batches * size);
}

export function expectEqual(actual, expected) {
  if (actual !== expected) throw new Error(`Expected ${expected}, and got ${actual}`);
}
