import { Transport } from '@nestjs/microservices';
import { startRedis } from '../../support/redis-server.js';
import type { TestServer } from '../../support/server-process.js';
import { eventContract } from './event-contract.js';
import { messageWire, type Wire } from './services.js';
import { transportContract } from './transport-contract.js';

const brokers: TestServer[] = [];
afterAll(() => Promise.all(brokers.map((broker) => broker.stop())));

const redis: Wire = {
  ...messageWire('Redis', (port) => ({
    transport: Transport.REDIS,
    options: { host: '127.0.0.1', port },
  })),
  // The services of a test have the same patterns, so each needs a broker of its own.
  async newPort() {
    const broker = await startRedis();
    brokers.push(broker);
    return broker.port;
  },
};

describe('Redis', () => {
  transportContract(redis);
  eventContract(redis);
});
