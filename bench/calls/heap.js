// The heap that one call holds while it waits for its retry. All calls share one error, so that
// the figure is the library's and not a stack trace's.
import { wrappers } from './subjects.js';

const CALLS = 100_000;
const error = new Error('down');
const call = await wrappers[process.argv[2]](async () => {
  throw error;
});

async function heapAfter(calls) {
  for (let n = 0; n < calls; n++) call(n).catch(() => {});
  await new Promise((resolve) => setTimeout(resolve, 100));
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

const before = await heapAfter(1000);
process.send(((await heapAfter(CALLS)) - before) / CALLS, () => process.exit());
