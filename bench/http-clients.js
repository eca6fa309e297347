// What instrumentation adds to a loopback request. Run `npm run build` first.
//
//   node bench/http-clients.js [seconds for each client, default 20]
//
// Each round times a short batch of every case, in a new order, and a figure is the median over the
// rounds of its ratio to the baseline of the same round. The server is another process.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import axios from 'axios';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { RetryModule, RetryService } from 'nestjs-retryable';

const BATCH = 25;
const WARM_UP_MS = 4000;
const TARGET = 1.05;

if (process.send) serve();
else await measure(Number(process.argv[2] ?? 20));

function serve() {
  const server = createServer((request, response) => {
    request.resume().on('end', () => response.end('{"ok":true}'));
  });
  server.listen(0, '127.0.0.1', () => process.send(server.address().port));
  process.on('disconnect', () => process.exit());
}

async function measure(seconds) {
  if (!(seconds > 0)) throw new Error('Give the seconds for each client, such as 20.');
  const server = fork(new URL(import.meta.url));
  const [port] = await once(server, 'message');
  const url = `http://127.0.0.1:${port}/`;
  const clients = {
    'fetch GET': () => fetch(url).then((response) => response.json()),
    'fetch POST': () => fetch(url, { method: 'POST', body: '{}' }).then((r) => r.json()),
    'axios GET': () => axios.get(url, { proxy: false }),
    'axios POST': () => axios.post(url, {}, { proxy: false }),
  };
  const table = {};
  for (const [name, send] of Object.entries(clients)) table[name] = await compare(send, seconds);
  server.disconnect();
  console.log(
    `Node ${process.version}. Instrumented against not; the target is ${TARGET} or less.`,
  );
  console.table(table);
}

/** The same call with and without instrumentation, so that the engine's own cost cancels out. */
async function compare(send, seconds) {
  const withLimit = { attemptTimeout: '10s' };
  const cases = {
    'outside a call': () => send(),
    'in a call': (retry) => retry.execute(send),
    'with a time limit': (retry) => retry.execute(send, withLimit),
  };
  const ratios = Object.fromEntries(Object.keys(cases).map((name) => [name, []]));
  const baselines = [];
  const from = performance.now() + WARM_UP_MS;
  for (let round = 0; performance.now() < from + seconds * 1000; round++) {
    const times = new Map();
    for (const instrument of round % 2 ? [true, false] : [false, true]) {
      times.set(instrument, await timeCases(cases, instrument, round >> 1));
    }
    if (performance.now() < from) continue;
    for (const name in cases) ratios[name].push(times.get(true)[name] / times.get(false)[name]);
    baselines.push(times.get(false)['outside a call']);
  }
  const row = { rounds: baselines.length, 'plain, µs': Math.round(median(baselines) * 1000) };
  for (const name in cases) row[name] = Number(median(ratios[name]).toFixed(3));
  return row;
}

/** Milliseconds a request. The app is closed again, which restores the clients for the baseline. */
async function timeCases(cases, instrument, turn) {
  const root = RetryModule.forRoot({ propagation: { instrument } });
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const retry = app.get(RetryService);
  const names = Object.keys(cases);
  const times = {};
  for (let index = 0; index < names.length; index++) {
    const name = names[(index + turn) % names.length];
    for (let n = 0; n < 5; n++) await cases[name](retry);
    const start = performance.now();
    for (let n = 0; n < BATCH; n++) await cases[name](retry);
    times[name] = (performance.now() - start) / BATCH;
  }
  await app.close();
  return times;
}

function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}
