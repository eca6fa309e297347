// What instrumentation adds to a loopback request.
//
//   npm run bench:http-clients -- [seconds for each pair of processes, default 4]
//
// Two client processes, alike but for `propagation.instrument`, take turns to send short batches to a
// third. A figure is the median ratio of neighbouring batches. One process can be compiled a little
// better than another, so that is the median again over several pairs.
import 'reflect-metadata';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { median } from './report.js';

const PAIRS = 5;
const BATCH = 10;
const WARM_UP = 2000;
const CLIENTS = ['fetch GET', 'fetch POST', 'axios GET', 'axios POST'];
const CASES = ['outside a call', 'in a call', 'with a time limit'];

const [role, ...rest] = process.argv.slice(2);
if (!process.send) await report(Number(role ?? 4));
else if (role === 'server') serve();
else await sendBatches(...rest);
process.on('disconnect', () => process.exit());

async function report(seconds) {
  if (!(seconds > 0)) throw new Error('Give the seconds for each pair of processes, such as 4.');
  const [server, port] = await start('server');
  const table = {};
  for (const client of CLIENTS) {
    const pairs = [];
    while (pairs.length < PAIRS) pairs.push(await compare(client, port, seconds));
    table[client] = { 'plain, µs': Math.round(median(pairs.map((pair) => pair.plainMs)) * 1000) };
    for (const name of CASES) {
      const added = pairs.map((pair) => (pair[name] - 1) * 100);
      const [least, most] = [Math.min(...added), Math.max(...added)].map(Math.round);
      table[client][name] = `${median(added).toFixed(1)}% (${least} to ${most})`;
    }
  }
  server.disconnect();
  console.log(`Node ${process.version}. Time added to a request; the target is 5% or less.`);
  console.table(table);
}

async function compare(client, port, seconds) {
  const started = [false, true].map((instrument) => start('client', client, port, instrument));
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

async function start(...args) {
  const child = fork(new URL(import.meta.url), args.map(String));
  return [child, (await once(child, 'message'))[0]];
}

function serve() {
  const server = createServer((request, response) => {
    request.resume().on('end', () => response.end('{"ok":true}'));
  });
  server.listen(0, '127.0.0.1', () => process.send(server.address().port));
}

async function sendBatches(client, port, instrument) {
  const { NestFactory } = await import('@nestjs/core');
  const { default: axios } = await import('axios');
  const { RetryModule, RetryService } = await import('../dist/esm/index.js');
  const root = RetryModule.forRoot({ propagation: { instrument } });
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const retry = app.get(RetryService);

  const url = `http://127.0.0.1:${port}/`;
  const json = (response) => response.json();
  const send = {
    'fetch GET': () => fetch(url).then(json),
    'fetch POST': () => fetch(url, { method: 'POST', body: '{}' }).then(json),
    'axios GET': () => axios.get(url, { proxy: false }),
    'axios POST': () => axios.post(url, {}, { proxy: false }),
  }[client];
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
