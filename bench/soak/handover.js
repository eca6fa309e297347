import { once } from 'node:events';
import { createServer } from 'node:http';
import axios from 'axios';
import { library, startApp } from '../calls/app.js';
import { check, printTable } from '../report.js';
import { kilobytes, settledBytes } from './heap.js';

const CALLS = 300;
const MOST_GROWTH = 1024 * 1024;

/**
 * A socket keeps the context that opened it, and an axios error keeps its socket. Here each call fails
 * on the socket of the one before and opens the next, so a context that kept an error would keep them all.
 */
export async function handover() {
  const server = createServer((request, response) => {
    if (request.url === '/missing') response.writeHead(404, { connection: 'close' });
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = axios.create({
    baseURL: `http://127.0.0.1:${server.address().port}`,
    proxy: false,
  });
  const app = await startApp();
  const service = app.get(library.RetryService);
  const work = () => service.execute(() => client.get('/missing')).catch(() => client.get('/'));

  async function heapAfterCalls() {
    for (let n = 0; n < CALLS; n++) await service.execute(work);
    return settledBytes();
  }
  const before = await heapAfterCalls();
  const growth = (await heapAfterCalls()) - before;
  server.close();
  await app.close();

  check(growth <= MOST_GROWTH, 'a kept-alive socket does not keep earlier calls alive');
  printTable(
    'Calls that each fail on the socket of the one before',
    ['Calls', `Heap growth (at most ${kilobytes(MOST_GROWTH)})`],
    [[CALLS, kilobytes(growth)]],
  );
}
