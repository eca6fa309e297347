// Holds one subject, and gives the processor time of a slice of calls whenever the parent asks.
import { workloads, wrappers } from './subjects.js';

const SLICE_MS = 60;
const [wrapper, workload] = process.argv.slice(2);
const call = await wrappers[wrapper](workloads[workload]());
let batch = 10;

async function nanosecondsPerCall() {
  const startedAt = performance.now();
  const before = process.cpuUsage();
  for (let n = 0; n < batch; n++) {
    if ((await call(n)).n !== n) throw new Error(`${wrapper} gave a wrong result`);
  }
  const { user, system } = process.cpuUsage(before);
  const each = (user + system) / 1000 / batch;
  // By the clock, since some peers set a timer even for no wait.
  batch = Math.ceil(batch * Math.min(10, SLICE_MS / (performance.now() - startedAt)));
  return each * 1e6;
}

process.on('message', async () => process.send(await nanosecondsPerCall()));
process.on('disconnect', () => process.exit());
process.send('ready');
