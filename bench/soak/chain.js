import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { HttpException } from '@nestjs/common';
import { library } from '../calls/app.js';
import { countingProvider, STYLES } from './client.js';
import { ANY_FAULT, strike } from './http-faults.js';
import { Service } from './service.js';

const backoff = library.Backoff.exponential(20);
const circuitBreaker = { minimumCalls: 10, window: '500ms', openFor: '300ms' };

/** Each calls the next. The last one's method writes to the ledger. */
const HOPS = [
  {
    platform: 'express',
    propagation: { deadline: '1500ms' },
    style: 'fetch, Promise',
    policy: { backoff, circuitBreaker, fallback: (_, __, id) => ({ id, fallbackOf: 'Hop1' }) },
  },
  {
    platform: 'fastify',
    style: 'HttpService, Observable',
    policy: { backoff, attemptTimeout: '800ms', bulkhead: { maxConcurrent: 8, maxQueue: 8 } },
  },
  {
    platform: 'express',
    propagation: { mount: 'middleware' },
    style: 'HttpService, Promise',
    policy: { backoff, retryAt: 'everyLevel', circuitBreaker },
  },
  {
    platform: 'fastify',
    style: 'fetch, Observable',
    policy: { backoff, attemptTimeout: '250ms', totalTimeout: '1200ms', circuitBreaker },
  },
  { platform: 'express', policy: {} },
];

/** After an effect that no client can see, any other answer would claim that nothing happened. */
const FAULTS_AFTER_EFFECT = {
  read: ANY_FAULT,
  unkeyed: ['reset', 'hang', '503'],
  keyed: ['reset', 'hang'],
};

/** A port that refuses connections and that no other program can take: the near end of our own socket. */
async function refusingPort() {
  const server = createServer((socket) => socket.unref())
    .listen(0, '127.0.0.1')
    .unref();
  await once(server, 'listening');
  const socket = connect(server.address().port, '127.0.0.1').unref();
  await once(socket, 'connect');
  return socket.localPort;
}

/** Passes on the status from beneath, as a gateway does. */
function relayed(error) {
  return error.isAxiosError && error.response
    ? new HttpException('relayed', error.response.status)
    : error;
}

/** Five services in a row. */
export class Chain {
  /** Handlers that are running, in open and closed apps. */
  handling = 0;

  /** `effects[id]` counts how often the POST of that id took effect. */
  constructor(chaos, effects) {
    this.chaos = chaos;
    this.services = HOPS.map((hop, i) => {
      const send = (http, kind, id) => STYLES[hop.style](http, this.urlOf(i + 1, kind, id), kind);
      const write = async (_, kind, id) => {
        if (kind !== 'read') effects[id]++;
        return { id };
      };
      const provider = countingProvider(`Hop${i + 1}`, hop.policy, hop.style ? send : write);
      return new Service(hop, provider, (...request) => this.handle(hop, ...request));
    });
  }

  async start() {
    this.refusingPort = await refusingPort();
    for (const service of this.services) await service.start();
  }

  urlOf(hop, kind, id) {
    const { listening, port } = this.services[hop];
    if (!listening) this.chaos.occurred['refused connection']++;
    return `http://127.0.0.1:${listening ? port : this.refusingPort}/${kind}/${id}`;
  }

  async handle(hop, kind, id, response, provider) {
    this.handling++;
    try {
      await strike(this.chaos, response, ANY_FAULT);
      const answer = await provider.call(kind, id);
      await strike(this.chaos, response, hop.style ? ANY_FAULT : FAULTS_AFTER_EFFECT[kind]);
      return answer;
    } catch (error) {
      throw relayed(error);
    } finally {
      this.handling--;
    }
  }
}
