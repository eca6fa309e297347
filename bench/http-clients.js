// What instrumentation adds to a loopback request. `pairs.js` has the method.
//
//   npm run bench:http-clients -- [seconds for each pair of processes, default 4]
import { createServer } from 'node:http';
import { sendBatches, start, timeAdded } from './pairs.js';

const CLIENTS = ['fetch GET', 'fetch POST', 'axios GET', 'axios POST'];

const [role, ...rest] = process.argv.slice(2);
if (!process.send) await report(Number(role ?? 4));
else if (role === 'server') serve();
else await sendRequests(...rest);
process.on('disconnect', () => process.exit());

async function report(seconds) {
  const [server, port] = await start('server');
  const table = {};
  try {
    for (const client of CLIENTS) table[client] = await timeAdded(seconds, 'client', client, port);
  } finally {
    server.disconnect();
  }
  console.log(`Node ${process.version}. Time added to a request; the target is 5% or less.`);
  console.table(table);
}

function serve() {
  const server = createServer((request, response) => {
    request.resume().on('end', () => response.end('{"ok":true}'));
  });
  server.listen(0, '127.0.0.1', () => process.send(server.address().port));
}

async function sendRequests(client, port, instrument) {
  const { default: axios } = await import('axios');
  const url = `http://127.0.0.1:${port}/`;
  const json = (response) => response.json();
  const send = {
    'fetch GET': () => fetch(url).then(json),
    'fetch POST': () => fetch(url, { method: 'POST', body: '{}' }).then(json),
    'axios GET': () => axios.get(url, { proxy: false }),
    'axios POST': () => axios.post(url, {}, { proxy: false }),
  }[client];
  await sendBatches(send, instrument);
}
