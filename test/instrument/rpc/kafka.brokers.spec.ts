import { firstValueFrom } from 'rxjs';
import {
  brokerContract,
  expiryContract,
  fanOutContract,
  serverExpiryContract,
  type Records,
} from './broker-contract.js';
import { kafka } from './broker-wires.js';
import { NOTE, serve, until, type Note } from './services.js';

const records: Records = {
  // One key, and so one partition, which keeps the order.
  make: (value, headers) => ({ key: 'one', value, headers }),
  within: (record) => record.headers,
  received: (context) => context.getMessage().headers,
};

brokerContract(kafka, records, true);
expiryContract(kafka, records);
serverExpiryContract(kafka, records);
fanOutContract(kafka, records, {
  ...kafka,
  options(port) {
    const config = kafka.options(port);
    config.options.consumer.groupId = 'another group';
    return config;
  },
});

it("runs a message that was sent on from another topic with an expired request's headers", async () => {
  const { port, call, runs } = await serve(kafka, (note) => note);
  await firstValueFrom(call(records.make(NOTE, {}) as Note));
  const id = '0f8fad5b-d9cb-469f-a165-70867728950e';
  const headers = {
    kafka_correlationId: id,
    kafka_replyTopic: 'earlier.reply',
    'retry-deadline-ms': '5000',
    'retry-expires-at': `1 ${id}`,
  };
  const producer = await kafka.client(port).connect();
  await producer.send({ topic: 'run', messages: [{ value: 'sent on', headers }] });
  await until(() => runs.length === 2);
  expect(runs[1].note).toBe('sent on');
});
