// What instrumentation adds to a loopback request. `pairs.js` has the method. The answer is empty, and a
// time limit also sends a header.
//
//   npm run bench:http-clients -- [fetch-get] [fetch-post] [axios-get] [axios-post]
import { createServer } from 'node:http';
import { chosenParts } from './chosen-parts.js';
import { sendBatches, start, timeAdded } from './pairs.js';

const SECONDS_FOR_A_PAIR = 3;

const json = (response) => response.json();
const CLIENTS = {
  'fetch-get': (url) => fetch(url).then(json),
  'fetch-post': (url) => fetch(url, { method: 'POST', body: '{}' }).then(json),
  'axios-get': (url, axios) => axios.get(url, { proxy: false }),
  'axios-post': (url, axios) => axios.post(url, {}, { proxy: false }),
};

const [role, ...rest] = process.argv.slice(2);
if (!process.send) await report(chosenParts(CLIENTS));
else if (role === 'server') serve();
else await sendRequests(...rest);
process.on('disconnect', () => process.exit());

async function report(clients) {
  const [server, port] = await start('server');
  const table = {};
  try {
    for (const client of clients)
      table[client] = await timeAdded(SECONDS_FOR_A_PAIR, 'client', client, port);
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
  await sendBatches(() => CLIENTS[client](url, axios), instrument);
}
