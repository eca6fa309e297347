import { MqttRecord } from '@nestjs/microservices';
import { firstValueFrom } from 'rxjs';
import {
  brokerContract,
  expiryContract,
  fanOutContract,
  generalContracts,
  type Records,
} from './broker-contract.js';
import { mqtt } from './broker-wires.js';
import { caller, down, failureOf, NEST, NOTE, serve, type Note } from './services.js';

const records: Records = {
  make: (data, userProperties) =>
    new MqttRecord(data, {
      qos: 1,
      properties: { userProperties: { kind: 'note', ...userProperties } },
    }),
  within({ options }) {
    const { kind: _, ...userProperties } = options.properties.userProperties;
    return userProperties;
  },
  received: (context) => ({ ...context.getPacket().properties.userProperties }),
};

const wire = mqtt(5);

generalContracts(wire);
brokerContract(wire, records, NEST === 10);
fanOutContract(wire, records);

describe('with a session that outlasts its server', () => {
  const session = {
    clientId: 'server',
    clean: false,
    properties: { sessionExpiryInterval: 60 },
    subscribeOptions: { qos: 1 },
  };
  const lasting = { ...wire, options: mqtt(5, session).options };
  const prepare = async (port: number) => (await serve(lasting, down, { port })).app.close();
  // MQTT counts in whole seconds.
  expiryContract(lasting, records, prepare, 2500);
});

it("gives a request its attempt's limit as its expiry, unless its record has one", async () => {
  const { call } = await serve(wire, (_, context) => context.getPacket().properties);
  const { retry } = await caller();
  const send = (note: unknown) =>
    retry.execute(() => firstValueFrom(call(note as Note)), { attemptTimeout: '20s' });
  expect((await send(NOTE)).messageExpiryInterval).toBeGreaterThan(10);
  expect((await send(NOTE)).messageExpiryInterval).toBeLessThanOrEqual(20);
  const own = new MqttRecord(NOTE, { properties: { messageExpiryInterval: 500 } });
  expect((await send(own)).messageExpiryInterval).toBeGreaterThan(400);
});

it('delivers a request unchanged over MQTT 3, and carries the flag up', async () => {
  let tries = 0;
  const service = await serve(mqtt(4), () => service.retry.execute(() => (tries++, down())));
  const { retry } = await caller();
  await failureOf(retry.execute(() => firstValueFrom(service.call()), { attemptTimeout: '20s' }));
  expect(service.runs).toMatchObject([{ note: NOTE, remainingMs: undefined }]);
  expect(tries).toBe(3);
});
