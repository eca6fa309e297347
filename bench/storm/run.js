import { once } from 'node:events';
import { Agent, createServer, get } from 'node:http';
import { onVirtualTime, sleep } from './virtual-clock.js';

/** Calls arrive independently of each other, and of how the earlier ones fare. */
function* arrivalTimes(traffic) {
  let phaseStart = 0;
  for (const { atOnce = 0, perSecond, seconds = 0 } of traffic) {
    for (let n = 0; n < atOnce; n++) yield phaseStart;
    const phaseEnd = phaseStart + seconds * 1000;
    const gap = () => (-Math.log(1 - Math.random()) * 1000) / perSecond;
    for (let time = phaseStart + gap(); time < phaseEnd; time += gap()) yield time;
    phaseStart = phaseEnd;
  }
}

/** `connect` takes the function that decides each answer, and gives the way to send a request. */
async function drive(scenario, client, connect) {
  const server = scenario.server();
  const requestTimes = [];
  const elapsed = () => performance.now() - startedAt;
  const send = connect((call) => {
    requestTimes.push(elapsed());
    return server(elapsed(), call);
  });

  const startedAt = performance.now();
  const pending = [];
  for (const time of arrivalTimes(scenario.traffic)) {
    if (time > elapsed()) await sleep(time - elapsed());
    const start = elapsed();
    const ended = (ok) => () => ({ start, end: elapsed(), ok });
    const call = pending.length;
    pending.push(client.call(() => send(call)).then(ended(true), ended(false)));
  }
  const calls = await Promise.all(pending);
  return { calls, requestTimes, load: requestTimes.length / calls.length, success: success(calls) };
}

/** In percent. */
export const success = (calls) => (100 * calls.filter(({ ok }) => ok).length) / calls.length;

export async function simulate(scenario, subject, seed) {
  const client = await subject.open(scenario.options);
  const connect = (decide) => (call) =>
    new Promise((resolve, reject) => {
      const { ok, afterMs, url } = decide(call);
      setTimeout(ok ? resolve : reject, afterMs, { status: ok ? 200 : 503, url });
    });
  const result = await onVirtualTime(seed, () => drive(scenario, client, connect));
  await client.close();
  return result;
}

export async function runOnLoopback(scenario, subject) {
  let decide = () => ({ ok: true, afterMs: 0 });
  const server = createServer((_request, response) => {
    const { ok, afterMs } = decide();
    const timer = setTimeout(() => response.writeHead(ok ? 200 : 503).end(), afterMs);
    response.on('close', () => clearTimeout(timer));
  });
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
  const agent = new Agent({ keepAlive: true, maxFreeSockets: Infinity });
  const send = () =>
    new Promise((resolve, reject) => {
      get({ host: '127.0.0.1', port: server.address().port, agent }, (response) => {
        const { statusCode: status } = response;
        response.on('end', () => (status === 200 ? resolve() : reject({ status }))).resume();
      }).on('error', reject);
    });

  const client = await subject.open(scenario.options);
  // Opening a batch's connections, and compiling the code, would take longer than a blip lasts.
  const { atOnce = 0 } = scenario.traffic[0];
  for (let round = 0; round < 5; round++) {
    await Promise.all(Array.from({ length: atOnce }, () => client.call(send)));
  }
  const result = await drive(scenario, client, (decideAnswer) => {
    decide = decideAnswer;
    return send;
  });
  await client.close();
  agent.destroy();
  await once(server.close(), 'close');
  return result;
}
