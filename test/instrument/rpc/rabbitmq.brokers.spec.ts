import { setTimeout as sleep } from 'node:timers/promises';
import { ClientRMQ, RmqRecord, RpcException } from '@nestjs/microservices';
import { connect } from 'amqplib';
import { DeadlineExceededError, RetryContext } from 'nestjs-retryable';
import { firstValueFrom } from 'rxjs';
import { closeAfterTest } from '../../support/apps.js';
import {
  brokerContract,
  countDeliveries,
  expiryContract,
  fanOutContract,
  generalContracts,
  serverExpiryContract,
  type Records,
} from './broker-contract.js';
import { rabbitMq, rabbitUrl, startSharedRabbitMq } from './broker-wires.js';
import { caller, failureOf, NEST, never, NOTE, serve, until, type Note } from './services.js';

beforeAll(startSharedRabbitMq, 120_000);

const records: Records = {
  make: (data, headers) => new RmqRecord(data, Object.freeze({ headers: Object.freeze(headers) })),
  within: (record) => record.options.headers,
  received: (context) => context.getMessage().properties.headers,
};

const wire = rabbitMq();

generalContracts(wire);
brokerContract(wire, records, NEST === 10);
expiryContract(wire, records);
serverExpiryContract(wire, records);

(NEST > 10 ? describe : describe.skip)('through an exchange', () => {
  const bound = (name: string) =>
    rabbitMq((queue) => ({ wildcards: true, exchange: queue, queue: `${queue}-${name}` }));
  fanOutContract(bound('first'), records, bound('second'));
});

async function openChannel() {
  return closeAfterTest(await connect(rabbitUrl())).createChannel();
}

it("gives a request its attempt's limit as its expiration, unless its record has one", async () => {
  const { call } = await serve(wire, (_, context) => context.getMessage().properties);
  const { retry } = await caller();
  const send = (note: unknown, attemptTimeout = '20s') =>
    retry.execute(() => firstValueFrom(call(note as Note)), { attemptTimeout });
  const { expiration } = await send(NOTE);
  expect(Number(expiration)).toBeGreaterThan(10_000);
  expect(Number(expiration)).toBeLessThanOrEqual(20_000);
  const options = { expiration: '90000', priority: 3 };
  expect(await send(new RmqRecord(NOTE, options))).toMatchObject(options);
  expect(await send(NOTE, '5000d')).not.toHaveProperty('expiration');
});

it("runs a request that has an expired one's headers and quotes its id", async () => {
  const { call } = await serve(wire, (note) => note);
  const note = { text: '0f8fad5b-d9cb-469f-a165-70867728950e' };
  const headers = { 'retry-deadline-ms': '5000', 'retry-expires-at': `1 ${note.text}` };
  expect(await firstValueFrom(call(records.make(note, headers) as Note))).toEqual(note);
});

it('adds nothing to the payload', async () => {
  const { call } = await serve(wire, (_, context) => context.getMessage().content.toString());
  const { retry } = await caller();
  const content = await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s' });
  expect(JSON.parse(content)).toEqual({ id: expect.any(String), pattern: 'run', data: NOTE });
});

it('carries the deadline through a subclass that publishes a copy later', async () => {
  class Signing extends ClientRMQ {
    readonly #signature = 'signed';
    protected override publish(packet: any, callback: any) {
      setImmediate(() => super.publish({ ...packet, data: this.#signature }, callback));
      return () => {};
    }
  }
  const { port, runs } = await serve(wire, (note) => note);
  const client = new Signing(wire.options(port).options);
  closeAfterTest({ close: async () => client.close() });
  const { retry } = await caller();
  await retry.execute(() => firstValueFrom(client.send('run', NOTE)), { attemptTimeout: '20s' });
  expect(runs).toMatchObject([{ note: 'signed', remainingMs: expect.any(Number) }]);
});

describe('under manual ack, with a dead-letter queue', () => {
  const manual = (more = {}) => ({
    ...rabbitMq((queue) => ({ queueOptions: deadLetters(queue) })),
    options: rabbitMq((queue) => ({
      queueOptions: deadLetters(queue),
      noAck: false,
      prefetchCount: 1,
      ...more,
    })).options,
  });
  const deadLetters = (queue: string) => ({
    durable: false,
    deadLetterExchange: '',
    deadLetterRoutingKey: `${queue}.dead`,
  });
  const ack = (context: any) => context.getChannelRef().ack(context.getMessage());

  /** A service behind a middle one, which has only its remote caller's deadline. Its queue is held up. */
  async function heldUp(
    inMiddle: (send: () => Promise<unknown>) => Promise<unknown>,
    retryable = false,
  ) {
    let release!: () => void;
    const held = new Promise<void>((resolve) => (release = resolve));
    const { beforeListen, count } = countDeliveries();
    const last = await serve(manual(), (note, context) => held.then(() => (ack(context), note)), {
      beforeListen,
      retryable,
    });
    const channel = await openChannel();
    const { queue: dead } = await channel.assertQueue(`queue-${last.port}.dead`, {
      durable: false,
    });
    const first = firstValueFrom(last.call({ text: 'first' }));
    await until(() => last.runs.length === 1);

    let outcome: Promise<unknown> | undefined;
    let dueAt = Infinity;
    const middle = await serve(wire, () => {
      dueAt = Date.now() + 2000;
      return (outcome = inMiddle(() => firstValueFrom(last.call())));
    });
    const { retry } = await caller();
    const client = wire.client(middle.port);
    await client.connect();
    const send = () => firstValueFrom(client.send('run', NOTE));
    await failureOf(retry.execute(send, { attemptTimeout: '2s' }));
    await until(() => Date.now() > dueAt);
    release();
    await first;
    const deadCount = async () => (await channel.checkQueue(dead)).messageCount;
    return { ...last, outcome: outcome!, count, deadCount };
  }

  it.each([false, true])(
    'acks an expired request once, unrun, and tells a sender that still waits (@Retryable: %s)',
    async (retryable) => {
      const { outcome, call, runs, count, deadCount } = await heldUp((send) => send(), retryable);
      expect(await failureOf(outcome)).toBeInstanceOf(DeadlineExceededError);
      await firstValueFrom(call({ text: 'next' }));
      expect(runs.map((run) => run.note.text)).toEqual(['first', 'next']);
      expect([count(), await deadCount()]).toEqual([3, 0]);
    },
  );

  it('runs it all the same if its sender has written since', async () => {
    const { outcome, runs } = await heldUp(async (send) => {
      const reply = send();
      await sleep(50);
      RetryContext.markWrite();
      return reply;
    });
    expect(await outcome).toEqual(NOTE);
    expect(runs).toMatchObject([{}, { note: NOTE, remainingMs: undefined }]);
  });

  it('does not say of a redelivered request that it was not run', async () => {
    const last = await serve(manual(), async (note, context) => {
      if (context.getMessage().fields.redelivered) return (ack(context), note);
      await sleep(Number(context.getMessage().properties.headers['retry-deadline-ms']) + 500);
      context.getChannelRef().nack(context.getMessage());
      return never();
    });
    const middle = await serve(wire, () => firstValueFrom(last.call()));
    const headers = { 'retry-deadline-ms': '2000' };
    expect(await firstValueFrom(middle.call(records.make(NOTE, headers) as Note))).toEqual(NOTE);
  });

  (NEST >= 12 ? it : it.skip)('leaves our own errors to nackOnInternalError', async () => {
    const service = await serve(manual({ nackOnInternalError: true }), () =>
      service.retry.execute(never, { totalTimeout: 5 }),
    );
    // With a prefetch of one, the second comes only once the first is settled.
    for (const _ of [1, 2])
      expect(await failureOf(firstValueFrom(service.call()))).toMatchObject({ statusCode: 504 });
  });
});

it("does not send again when a handler passes on another request's expiry", async () => {
  const passedOn = { statusCode: 504, expired: '0f8fad5b-d9cb-469f-a165-70867728950e', clock: 0 };
  const { call, runs } = await serve(wire, () => Promise.reject(new RpcException(passedOn)));
  const { retry } = await caller();
  const options = { attemptTimeout: '20s', maxAttempts: 1 };
  expect(await failureOf(retry.execute(() => firstValueFrom(call()), options))).toEqual(passedOn);
  expect(runs).toHaveLength(1);
});
