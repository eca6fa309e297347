import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { AttemptTimeoutError, isTransient, RetryContext } from 'nestjs-retryable';
import { firstValueFrom, lastValueFrom } from 'rxjs';
import { closeAfterTest } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import type { BrokerWire } from './broker-wires.js';
import { errorContract } from './error-contract.js';
import { eventContract } from './event-contract.js';
import {
  caller,
  clientOf,
  down,
  failureOf,
  NEST,
  NO_WAITS,
  NOTE,
  serve,
  until,
  type Note,
  type Wire,
} from './services.js';
import { transportContract } from './transport-contract.js';

/** How a user of the broker sets and reads headers. */
export interface Records {
  make(data: unknown, headers: Record<string, string>): unknown;
  /** The headers that are in a record. */
  within(record: any): Record<string, unknown>;
  received(context: any): Record<string, any>;
}

/** Nest 10 gets the brokers' own contracts alone, as its smoke test. */
export function generalContracts(wire: BrokerWire) {
  (NEST > 10 ? describe : describe.skip)('as any transport', () => {
    transportContract(wire);
    eventContract(wire);
  });
}

/** What holds on every broker. `buffers` if its client takes messages while it is offline. */
export function brokerContract(wire: BrokerWire, records: Records, buffers: boolean) {
  errorContract(wire);

  it("sends the flag and the deadline beside a record's own headers, and leaves it alone", async () => {
    const seen: object[] = [];
    const { call, runs } = await serve(wire, (note, context) => {
      seen.push(records.received(context));
      return runs.length === 1 ? down() : note;
    });
    const record = records.make(NOTE, { tenant: 'acme' }) as Note;
    const { retry } = await caller();
    await retry.execute(() => firstValueFrom(call(record)), { attemptTimeout: '20s' });
    const first = { tenant: 'acme', 'retry-deadline-ms': expect.stringMatching(/^\d+$/) };
    expect(seen).toMatchObject([first, { ...first, 'retry-not-allowed': 'true' }]);
    expect(runs).toMatchObject([
      { note: NOTE, retryAllowed: true, remainingMs: expect.any(Number) },
      { note: NOTE, retryAllowed: false, remainingMs: expect.any(Number) },
    ]);
    expect(records.within(record)).toEqual({ tenant: 'acme' });
  });

  it('keeps one request at three through a chain whose last service is dead, then hangs', async () => {
    const received = { dead: 0, hanging: 0 };
    const last = createServer((request, response) => {
      const state = request.url!.slice(1) as keyof typeof received;
      received[state]++;
      if (state === 'dead') response.writeHead(503).end();
    }).listen(0, '127.0.0.1');
    await once(last, 'listening');
    closeAfterTest({ close: async () => last.close().closeAllConnections() });
    const url = `http://127.0.0.1:${(last.address() as AddressInfo).port}`;

    let running = 0;
    const policy = ({ text }: Note) => ({
      attemptTimeout: text === 'hanging' ? '1s' : '20s',
      backoff: 200,
      idempotent: true,
    });
    const hop = async (work: (note: Note) => Promise<unknown>) => {
      const service = await serve(wire, (note) => {
        if (note.text === 'ping') return note;
        running++;
        return service.retry.execute(() => work(note), policy(note)).finally(() => running--);
      });
      await firstValueFrom(service.call({ text: 'ping' }));
      return service;
    };
    const [third, second]: Awaited<ReturnType<typeof hop>>[] = await Promise.all([
      hop(({ text }) => fetch(`${url}/${text}`).then(down)),
      hop((note) => firstValueFrom(third.call(note))),
    ]);
    const { retry } = await caller();
    for (const text of Object.keys(received)) {
      await failureOf(retry.execute(() => firstValueFrom(second.call({ text })), policy({ text })));
      await until(() => running === 0);
    }
    expect(received).toEqual({ dead: 3, hanging: 3 });
  });

  it.each(['send', 'emit'] as const)('retries %s() whose broker is down', async (method) => {
    const client = clientOf(wire.via(0, await freePort()));
    const { retry, metrics } = await caller();
    const work = () => lastValueFrom(client[method]('run', NOTE));
    await failureOf(retry.execute(work, { name: 'call', retryOn: [isTransient] }));
    expect(metrics.get('call')).toMatchObject({ attempts: 3, stopped: { exhausted: 1 } });
  });

  it(`${buffers ? 'does not repeat' : 'retries'} what it is given after its broker is lost`, async () => {
    const { client, lose } = await wire.losable(await wire.newPort());
    let offline = buffers;
    if (!buffers) client.status.subscribe((status) => (offline ||= status !== 'connected'));
    await lose();
    await until(() => offline);
    const { retry, metrics } = await caller();
    for (const name of ['send', 'emit'] as const) {
      const work = () => lastValueFrom(client[name]('run', NOTE));
      await failureOf(retry.execute(work, { name, retryOn: [isTransient], attemptTimeout: '1s' }));
      expect(metrics.get(name)).toMatchObject(
        buffers
          ? { attempts: 1, stopped: { unsafeWrite: 1 } }
          : { attempts: 3, stopped: { exhausted: 1 } },
      );
    }
  });
}

/** Sets the clock of `@Retryable` calls an hour back, and so behind that of the servers. */
function setCallersClockBack() {
  const real = Date.now;
  Date.now = () => real() - (RetryContext.current() ? 3_600_000 : 0);
  closeAfterTest({ close: async () => (Date.now = real) });
}

/** Sets the clock of one server an hour ahead while it handles a message. */
function setClockAhead(app: any) {
  const server = app.serverInstance ?? app.server;
  const [real, { handleMessage }, inServer] = [Date.now, server, new AsyncLocalStorage()];
  server.handleMessage = (...args: unknown[]) =>
    inServer.run(true, () => handleMessage.apply(server, args));
  Date.now = () => real() + (inServer.getStore() ? 3_600_000 : 0);
  closeAfterTest({ close: async () => (Date.now = real) });
}

/** For two services that each get every request. `second` is the wire of the other one. */
export function fanOutContract(wire: BrokerWire, records: Records, second: Wire = wire) {
  it("runs a request once in each service that gets it, though one's clock is ahead", async () => {
    const port = await wire.newPort();
    // It answers only once the other has the request, and so after any word of expiry.
    const answer = (note: Note) => until(() => ahead.runs.length > 0).then(() => note);
    const [right, ahead]: Awaited<ReturnType<typeof serve>>[] = await Promise.all([
      serve(wire, answer, { port }),
      serve(second, (note) => note, { port, beforeListen: setClockAhead }),
    ]);
    const { retry } = await caller();
    const send = (text: string) => firstValueFrom(right.call(records.make({ text }, {}) as Note));
    await retry.execute(() => send('once'), { attemptTimeout: '20s', maxAttempts: 1 });
    await send('last');
    for (const { runs } of [right, ahead]) {
      await until(() => runs.at(-1)?.note.text === 'last');
      expect(runs.map((run) => run.note.text)).toEqual(['once', 'last']);
    }
  });
}

/** Counts the messages that reach a service, whether or not they are run. */
export function countDeliveries() {
  let spy: { mock: { calls: unknown[] } };
  return {
    beforeListen: (app: any) =>
      (spy = jest.spyOn(app.serverInstance ?? app.server, 'handleMessage')),
    count: () => spy.mock.calls.length,
  };
}

/**
 * What holds on a broker in which a request can wait. `prepare` makes it keep those for a later
 * server, and `roundingMs` is how late its expiry may be.
 */
export function expiryContract(
  wire: BrokerWire,
  records: Records,
  prepare?: (port: number) => Promise<unknown>,
  roundingMs = 20,
) {
  it('does not run a request that has waited past its deadline, but runs one that has time', async () => {
    const port = await wire.newPort();
    await prepare?.(port);
    const client = wire.client(port);
    await client.connect();
    const { retry } = await caller();
    const send = (text: string, attemptTimeout: number) => {
      const record = records.make({ text }, {});
      return retry.execute(() => firstValueFrom(client.send('run', record)), { attemptTimeout });
    };
    expect(await failureOf(send('late', 200))).toBeInstanceOf(AttemptTimeoutError);
    const reply = send('sound', 20_000);
    await sleep(roundingMs);
    const { runs } = await serve(wire, (note) => note, { port, retryable: true });
    expect(await reply).toEqual({ text: 'sound' });
    expect(runs).toMatchObject([{ note: { text: 'sound' } }]);
  });
}

/** What holds where a server checks a request's expiry by its own clock. */
export function serverExpiryContract(wire: BrokerWire, records: Records) {
  it("runs a sound request once though its server's clock is an hour ahead, and learns of that", async () => {
    const { beforeListen, count } = countDeliveries();
    const { call, runs } = await serve(wire, (_, context) => records.received(context).tenant, {
      beforeListen,
    });
    const { retry } = await caller();
    setCallersClockBack();
    const send = () => firstValueFrom(call(records.make(NOTE, { tenant: 'acme' }) as Note));
    for (const deliveries of [2, 3]) {
      expect(await retry.execute(send, { attemptTimeout: '20s', maxAttempts: 1 })).toBe('acme');
      expect(count()).toBe(deliveries);
    }
    expect(runs).toHaveLength(2);
  });

  it('runs a request whose expiry is malformed, or was copied from another request', async () => {
    const { call, runs } = await serve(wire, (note) => note);
    const expiries = ['1 0f8fad5b-d9cb-469f-a165-70867728950e', '1', '1 ', '-1 x', '{"a":1}'];
    for (const expiry of expiries) {
      const headers = { 'retry-deadline-ms': '5000', 'retry-expires-at': expiry };
      await firstValueFrom(call(records.make(NOTE, headers) as Note));
    }
    expect(runs).toHaveLength(expiries.length);
  });

  it('ignores the expiry of a caller that it does not accept', async () => {
    const { beforeListen, count } = countDeliveries();
    const root = { ...NO_WAITS, propagation: { acceptFrom: false } };
    const { call } = await serve(wire, (note) => note, { root, beforeListen });
    const { retry } = await caller();
    setCallersClockBack();
    await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s' });
    expect(count()).toBe(1);
  });
}
