// What instrumentation adds to one operation of a client.
//
// Two client processes, alike but for `propagation.instrument`, take turns to send short batches to a
// server. A figure is the median ratio of neighbouring batches. One process can be compiled a little
// better than another, so that is the median again over several pairs.
import 'reflect-metadata';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { median } from './report.js';

const PAIRS = 5;
const BATCH = 10;
const WARM_UP = 2000;
const CASES = ['outside a call', 'in a call', 'with a time limit'];

/** Runs the main script again with `args`, and gives the child with its first message. */
export async function start(...args) {
  const child = fork(process.argv[1], args.map(String));
  return [child, (await once(child, 'message'))[0]];
}

/** A row of the table. Each child is given `args`, and then whether to instrument. */
export async function timeAdded(seconds, ...args) {
  const pairs = [];
  while (pairs.length < PAIRS) pairs.push(await compare(args, seconds));
  const row = { 'plain, µs': Math.round(median(pairs.map((pair) => pair.plainMs)) * 1000) };
  for (const name of CASES) {
    const added = pairs.map((pair) => (pair[name] - 1) * 100);
    const [least, most] = [Math.min(...added), Math.max(...added)].map(Math.round);
    row[name] = `${median(added).toFixed(1)}% (${least} to ${most})`;
  }
  return row;
}

async function compare(args, seconds) {
  const started = [false, true].map((instrument) => start(...args, instrument));
  const [[plain], [instrumented]] = await Promise.all(started);
  const samples = Object.fromEntries(CASES.map((name) => [name, []]));
  const plainTimes = [];
  for (let round = 0, end = performance.now() + seconds * 1000; performance.now() < end; round++) {
    for (const name of CASES) {
      const times = new Map();
      for (const child of round % 2 ? [plain, instrumented] : [instrumented, plain]) {
        child.send(name);
        times.set(child, (await once(child, 'message'))[0]);
      }
      samples[name].push(times.get(instrumented) / times.get(plain));
      if (name === CASES[0]) plainTimes.push(times.get(plain));
    }
  }
  plain.disconnect();
  instrumented.disconnect();
  const ratios = CASES.map((name) => [name, median(samples[name])]);
  return { plainMs: median(plainTimes), ...Object.fromEntries(ratios) };
}

/** In a child: sends a batch whenever the parent asks for one. */
export async function sendBatches(send, instrument) {
  const { NestFactory } = await import('@nestjs/core');
  const { RetryModule, RetryService } = await import('../dist/esm/index.js');
  const root = RetryModule.forRoot({ propagation: { instrument } });
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const retry = app.get(RetryService);
  const withLimit = { attemptTimeout: '10s' };
  const cases = {
    'outside a call': send,
    'in a call': () => retry.execute(() => send()),
    'with a time limit': () => retry.execute(() => send(), withLimit),
  };

  for (let n = 0; n < WARM_UP; n++) for (const name of CASES) await cases[name]();
  process.on('message', async (name) => {
    const startedAt = performance.now();
    for (let n = 0; n < BATCH; n++) await cases[name]();
    process.send((performance.now() - startedAt) / BATCH);
  });
  process.send('ready');
}
