import { fork } from 'node:child_process';
import { once } from 'node:events';
import { median } from '../report.js';

const WARM_UP_ROUNDS = 8;
const ROUNDS = 7;
const HEATS = 5;

async function ask(worker) {
  const [answer] = await Promise.race([once(worker, 'message'), worker.failed]);
  return answer;
}

function startWorker(script, args) {
  const worker = fork(new URL(script, import.meta.url), args, { execArgv: ['--expose-gc'] });
  worker.failed = once(worker, 'exit').then(([code]) => {
    if (code !== 0) throw new Error(`${args.join(' ')} exited with ${code}`);
    return new Promise(() => {});
  });
  return worker;
}

/** Median nanoseconds per call of each wrapper, each in a process of its own, taking turns. */
async function heat(workload, wrappers) {
  const workers = wrappers.map((wrapper) => startWorker('worker.js', [wrapper, workload]));
  await Promise.all(workers.map(ask));
  const samples = wrappers.map(() => []);
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const [i, worker] of workers.entries()) {
      worker.send('go');
      const sample = await ask(worker);
      if (round >= 0) samples[i].push(sample);
    }
  }
  for (const worker of workers) worker.disconnect();
  return samples.map(median);
}

/** The median of several heats, since what V8 inlines differs from one process to the next. */
export async function race(workload, wrappers) {
  const heats = [];
  while (heats.length < HEATS) heats.push(await heat(workload, wrappers));
  return Object.fromEntries(wrappers.map((name, i) => [name, median(heats.map((h) => h[i]))]));
}

/** The one message of a script that runs in a process of its own. */
export const measure = (script, ...args) => ask(startWorker(script, args.map(String)));
