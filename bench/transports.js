// What RetryModule adds to a gRPC call and to a TCP call over loopback.
//
//   npm run bench:transports -- [rounds]
//
// Each subject is a process of its own, since the module patches clients process-wide, and holds both
// the client and the server. The subjects take turns, so that the machine's drift reaches all alike.
// A figure is the median of the rounds, in processor time for each call to an echo handler.
import 'reflect-metadata';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { fileURLToPath } from 'node:url';
import { median } from './report.js';

const CALLS_PER_ROUND = 1000;
const CONCURRENCY = 10;
const WARM_UP_ROUNDS = 8;

/** The policy that each call is made under, `null` for no call, and none for no module. */
const SUBJECTS = {
  'no module': undefined,
  'module, outside a call': null,
  'module, in a call': {},
  'module, in a call with a deadline': { attemptTimeout: '10s' },
};

if (process.send) await runSubject(process.argv[2], SUBJECTS[process.argv[3]]);
else
  for (const transport of ['gRPC', 'TCP']) await compare(transport, Number(process.argv[2] ?? 30));

async function compare(transport, rounds) {
  const subjects = [];
  for (const name of Object.keys(SUBJECTS)) {
    const child = fork(fileURLToPath(import.meta.url), [transport, name]);
    child.on('exit', (code) => code && process.exit(code));
    await once(child, 'message');
    subjects.push({ name, child, costs: [] });
  }
  for (let round = -WARM_UP_ROUNDS; round < rounds; round++) {
    for (const { child, costs } of subjects) {
      child.send('run');
      const [microseconds] = await once(child, 'message');
      if (round >= 0) costs.push(microseconds);
    }
  }
  for (const { child } of subjects) child.disconnect();

  const base = subjects[0].costs;
  console.log(`${transport}: CPU time per call, client and server together`);
  console.table(
    Object.fromEntries(
      subjects.map(({ name, costs }) => [
        name,
        {
          µs: Math.round(median(costs)),
          'added µs': Math.round(median(costs.map((cost, round) => cost - base[round]))),
          ratio: Number(median(costs.map((cost, round) => cost / base[round])).toFixed(2)),
        },
      ]),
    ),
  );
}

async function runSubject(transport, policy) {
  const { Controller, Module } = await import('@nestjs/common');
  const { NestFactory } = await import('@nestjs/core');
  const { ClientProxyFactory, GrpcMethod, MessagePattern, Transport } =
    await import('@nestjs/microservices');
  const { firstValueFrom } = await import('rxjs');
  const library = policy === undefined ? undefined : await import('../dist/esm/index.js');

  class Echo {
    run(note) {
      return note;
    }
  }
  const route = transport === 'gRPC' ? GrpcMethod('Work', 'Run') : MessagePattern('run');
  route(Echo.prototype, 'run', Object.getOwnPropertyDescriptor(Echo.prototype, 'run'));
  Controller()(Echo);
  class App {}
  Module({ imports: library ? [library.RetryModule.forRoot()] : [], controllers: [Echo] })(App);

  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address();
  await once(probe.close(), 'close');
  const protoPath = fileURLToPath(new URL('../test/instrument/rpc/work.proto', import.meta.url));
  const config =
    transport === 'gRPC'
      ? {
          transport: Transport.GRPC,
          options: { url: `127.0.0.1:${port}`, package: 'test', protoPath },
        }
      : { transport: Transport.TCP, options: { host: '127.0.0.1', port } };
  const app = await NestFactory.createMicroservice(App, { ...config, logger: false });
  await app.listen();

  const client = ClientProxyFactory.create(config);
  const work = transport === 'gRPC' ? client.getService('Work') : undefined;
  const note = { text: 'hello' };
  const send = () => firstValueFrom(work ? work.run(note) : client.send('run', note));
  const retry = policy && app.get(library.RetryService);
  const call = retry ? () => retry.execute(send, policy) : send;

  process.on('message', async () => {
    const before = process.cpuUsage();
    const lanes = Array.from({ length: CONCURRENCY }, async () => {
      for (let n = 0; n < CALLS_PER_ROUND / CONCURRENCY; n++) await call();
    });
    await Promise.all(lanes);
    const { user, system } = process.cpuUsage(before);
    process.send((user + system) / CALLS_PER_ROUND);
  });
  process.on('disconnect', () => {
    client.close();
    void app.close();
  });
  process.send('ready');
}
