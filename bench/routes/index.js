// What `RetryModule.forRoot()` costs an empty route.
//
//   npm run bench:routes -- [parts, such as 11-fastify]
//
// Three servers, each a process of its own, take short turns under load from this one: the app with the
// module, inside a bare AsyncLocalStorage, and bare. A figure is the median ratio of neighbouring turns,
// and the median again over several sets of servers, since one process can be compiled a little better
// than another. The load shares the machine, which hides some of the cost, so processor time is the
// stricter figure.
//
// On Node 20, any AsyncLocalStorage puts a hook on every promise, which is most of the cost against the bare app.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { chosenParts } from '../chosen-parts.js';
import { median, printTable } from '../report.js';
import { installBuild, MAJORS } from './nest-versions.js';

const SETS = 3;
const ROUNDS = 25;
const CONNECTIONS = 32;
const TURN = 1000;
const WARM_UP = 15_000;
const REQUEST = 'GET / HTTP/1.1\r\nhost: bench\r\n\r\n';
const SUBJECTS = ['forRoot', 'storage', 'bare'];

const parts = Object.fromEntries(
  MAJORS.flatMap((major) =>
    ['express', 'fastify'].map((platform) => [`${major}-${platform}`, [major, platform]]),
  ),
);
const rows = [];
for (const name of chosenParts(parts)) {
  console.error(`${name} ...`);
  installBuild(parts[name][0]);
  const sets = [];
  while (sets.length < SETS) sets.push(await takeTurns(...parts[name]));
  const middle = (read) => median(sets.map((rounds) => median(rounds.map(read))));
  const share = (other, unit) =>
    `${(100 * middle((round) => round[other][unit] / round.forRoot[unit])).toFixed(0)}%`;
  const against = (other) => `${share(other, 'ms')} (${share(other, 'cpuUs')})`;
  const cpuUs = (subject) => middle((round) => round[subject].cpuUs / TURN).toFixed(1);
  rows.push([name, against('storage'), against('bare'), SUBJECTS.map(cpuUs).join(' / ')]);
}
printTable(
  `Node ${process.version}: share of the requests a second (and by processor time). The target is 95%.`,
  ['Nest', 'Of a bare AsyncLocalStorage', 'Of the bare app', 'µs: ours / storage / bare'],
  rows,
);

async function takeTurns(major, platform) {
  const servers = await Promise.all(SUBJECTS.map((subject) => start(major, platform, subject)));
  await Promise.all(servers.map((server) => server.take(WARM_UP)));
  const rounds = [];
  while (rounds.length < ROUNDS) {
    const round = {};
    for (const turn of SUBJECTS.keys()) {
      const index = (turn + rounds.length) % SUBJECTS.length;
      round[SUBJECTS[index]] = await servers[index].take(TURN);
    }
    rounds.push(round);
  }
  for (const server of servers) server.stop();
  return rounds;
}

async function start(...args) {
  const child = fork(new URL('server.js', import.meta.url), args);
  child.on('exit', (code) => code && process.exit(code));
  const [port] = await once(child, 'message');
  const sockets = Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1'));
  async function cpuUs() {
    child.send('cpu');
    return (await once(child, 'message'))[0];
  }
  return {
    async take(requests) {
      const before = await cpuUs();
      const startedAt = performance.now();
      await load(sockets, requests);
      return { ms: performance.now() - startedAt, cpuUs: (await cpuUs()) - before };
    },
    stop() {
      for (const socket of sockets) socket.destroy();
      child.disconnect();
    },
  };
}

/** Keeps one request in flight on each socket. An answer has no body, and comes in one piece. */
function load(sockets, requests) {
  const drive = (socket) =>
    new Promise((resolve, reject) => {
      const next = () => {
        if (requests-- > 0) return socket.write(REQUEST);
        socket.off('data', answered);
        resolve();
      };
      const answered = (bytes) =>
        bytes.toString('latin1', 9, 12) === '200' ? next() : reject(new Error(String(bytes)));
      socket.on('data', answered);
      next();
    });
  return Promise.all(sockets.map(drive));
}
