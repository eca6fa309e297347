import { Transport } from '@nestjs/microservices';
import { startMosquitto } from '../support/mosquitto-server.js';
import { startNats } from '../support/nats-server.js';
import type { TestServer } from '../support/server-process.js';
import { newName } from './consumer-app.js';
import { consumerContract } from './consumer-contract.js';

describe.each([
  ['NATS', Transport.NATS, startNats, (url: string) => ({ servers: [url] })],
  [
    'MQTT',
    Transport.MQTT,
    startMosquitto,
    (url: string) => ({ url, subscribeOptions: { qos: 1 } }),
  ],
])('%s', (_, transport, start, optionsFor) => {
  let server: TestServer;
  beforeAll(async () => void (server = await start()));
  afterAll(() => server.stop());

  consumerContract({
    newSource: () => ({ pattern: newName(), transport, options: optionsFor(server.url) }),
    keepsMessages: false,
  });
});
