import { Catch, type ArgumentsHost } from '@nestjs/common';
import { APP_FILTER, APP_GUARD, APP_INTERCEPTOR } from '@nestjs/core';
import { RpcException } from '@nestjs/microservices';
import { AttemptTimeoutError, RetryContext, type RetryOptions } from 'nestjs-retryable';
import { firstValueFrom, mergeMap, throwError, timeout } from 'rxjs';
import { closeAfterTest } from '../../support/apps.js';
import { freePort } from '../../support/free-port.js';
import {
  caller,
  down,
  failureOf,
  INTERCEPTED,
  NEST,
  never,
  NO_WAITS,
  NOTE,
  serve,
  until,
  type ServiceOptions,
  type Wire,
} from './services.js';

const busy = () => {
  throw new RpcException({ code: 14, message: 'busy' });
};

/** What holds on every transport. */
export function transportContract(wire: Wire) {
  /** A service that tries a dead dependency three times for each message, unless it is held. */
  async function retrying(options?: ServiceOptions) {
    let tries = 0;
    const service = await serve(
      wire,
      () => service.retry.execute(() => (tries++, down())),
      options,
    );
    return { ...service, tries: () => tries };
  }

  /** A service that answers 'ping' and no other message, and a client that is connected to it. */
  async function silent() {
    // kafkajs does not close while a handler runs.
    const testEnded = new Promise((resolve) =>
      closeAfterTest({ close: async () => resolve(NOTE) }),
    );
    const service = await serve(wire, (note) => (note.text === 'ping' ? note : testEnded));
    await firstValueFrom(service.call({ text: 'ping' }));
    service.runs.length = 0;
    return service;
  }

  it('sends the deadline less a margin, and leaves payload and reply as they are', async () => {
    const { call, runs } = await serve(wire, (note) => note);
    const { retry } = await caller();
    const reply = await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s' });
    expect(reply).toEqual(NOTE);
    expect(runs).toMatchObject([{ note: NOTE, retryAllowed: true }]);
    expect(Object.keys(runs[0].note)).toEqual(['text']);
    expect(runs[0].remainingMs).toBeLessThanOrEqual(19_900);
    expect(runs[0].remainingMs).toBeGreaterThan(10_000);
  });

  it('retries an answered failure, and holds the callee on the retries', async () => {
    const { call, runs } = await serve(wire, busy);
    const { retry } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call())));
    expect(runs.map((run) => run.retryAllowed)).toEqual([true, false, false]);
  });

  it.each([
    ['a microservice', undefined],
    ['a hybrid app', {}],
    ['a hybrid app that inherits its config', { inheritAppConfig: true }],
    ['a hybrid app that starts late', { deferInitialization: true }],
  ])('does not repeat what %s has already retried', async (_, hybrid) => {
    const { call, tries } = await retrying({ hybrid });
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()), { name: 'call' }));
    expect(tries()).toBe(3);
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { retryNotAllowed: 1 } });
  });

  // Before Nest 12, such a request gets no reply at all.
  (NEST >= 12 ? it : it.skip)(
    'carries the flag past a filter that was written for HTTP, and throws',
    async () => {
      @Catch()
      class HttpOnly {
        catch(_: unknown, host: ArgumentsHost) {
          host.switchToHttp().getResponse().status(500).end();
        }
      }
      const filter = { provide: APP_FILTER, useClass: HttpOnly };
      const { retry } = await caller();
      for (const providers of [[filter], [filter, INTERCEPTED]]) {
        const { call, runs } = await retrying({ metadata: { providers } });
        await failureOf(retry.execute(() => firstValueFrom(call())));
        expect(runs).toHaveLength(1);
      }
    },
  );

  it('heeds the flag when the error is replaced, and runs the fallback', async () => {
    const { call, runs } = await retrying();
    const { retry } = await caller();
    const work = () => firstValueFrom(call()).catch(down);
    expect(await retry.execute(work, { fallback: () => 'cached' })).toBe('cached');
    expect(runs).toHaveLength(1);
  });

  it.each<RetryOptions>([
    { retryAt: 'everyLevel' },
    { maxAttempts: Infinity },
    { retryOn: [{ when: () => true, maxAttempts: Infinity }] },
  ])('takes a flagged reply for a write under %p, which ignores flags', async (options) => {
    const { call, runs } = await retrying();
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()), { ...options, name: 'call' }));
    expect(runs).toHaveLength(1);
    expect(metrics.get('call')?.stopped.unsafeWrite).toBe(1);
  });

  it('repeats a flagged reply for an idempotent call that ignores flags', async () => {
    const { call, runs } = await retrying();
    const { retry } = await caller();
    const options = { retryAt: 'everyLevel', idempotent: true } as const;
    await failureOf(retry.execute(() => firstValueFrom(call()), options));
    expect(runs).toHaveLength(3);
  });

  it('does not repeat an RPC that its attempt gave up on, and frees the method', async () => {
    const { call, runs } = await silent();
    const { retry, metrics } = await caller();
    let settled = false;
    const work = () => firstValueFrom(call()).finally(() => (settled = true));
    const error = await failureOf(retry.execute(work, { attemptTimeout: 150, name: 'call' }));
    expect(error).toBeInstanceOf(AttemptTimeoutError);
    await until(() => settled && runs.length === 1);
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { unsafeWrite: 1 } });
  });

  it('does not repeat an RPC that an rxjs timeout ended, unless it is idempotent', async () => {
    const { call } = await silent();
    const { retry, metrics } = await caller();
    const work = () => firstValueFrom(call().pipe(timeout(50)));
    await failureOf(retry.execute(work, { name: 'write' }));
    await failureOf(retry.execute(work, { name: 'read', idempotent: true }));
    expect(metrics.get('write')).toMatchObject({ attempts: 1, stopped: { unsafeWrite: 1 } });
    expect(metrics.get('read')).toMatchObject({ attempts: 3, stopped: { exhausted: 1 } });
  });

  it('repeats an attempt whose RPC was answered before something else failed', async () => {
    const { call, runs } = await serve(wire, (note) => note);
    const { retry } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()).then(down)));
    expect(runs).toHaveLength(3);
  });

  it('sends nothing from an attempt that has timed out', async () => {
    const { call, runs } = await silent();
    const { retry } = await caller();
    let late: Promise<unknown> | undefined;
    const work = async ({ signal }: { signal: AbortSignal }) => {
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      await (late = firstValueFrom(call()));
    };
    await failureOf(retry.execute(work, { attemptTimeout: 5, maxAttempts: 1 }));
    await until(() => late);
    await failureOf(late!);
    await firstValueFrom(call({ text: 'ping' }));
    expect(runs).toMatchObject([{ note: { text: 'ping' } }]);
  });

  it('flags its error when one of its own RPCs was never answered', async () => {
    const last = await silent();
    const middle = await serve(wire, () => firstValueFrom(last.call().pipe(timeout(50))));
    const { retry } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(middle.call())));
    expect(middle.runs).toHaveLength(1);
  });

  it('gives each message on a connection a clean context', async () => {
    const { call, runs } = await serve(wire, (note) => note);
    const { retry } = await caller();
    const bound = { attemptTimeout: '20s', retryAt: 'here' } as const;
    const send = (text: string) => firstValueFrom(call({ text }));
    await Promise.all([retry.execute(() => send('bound'), bound), send('free')]);
    await send('free');
    const seen = runs.map((run) => [run.note.text, run.retryAllowed, run.remainingMs! > 0]);
    expect(seen.sort((a, b) => a[0].localeCompare(b[0]))).toEqual([
      ['bound', false, true],
      ['free', true, false],
      ['free', true, false],
    ]);
  });

  it("delivers a reply in its own caller's context, not that of who connected", async () => {
    const { call } = await serve(wire, (note) => note);
    const { retry } = await caller();
    const keyAtReply = () =>
      firstValueFrom(call().pipe(mergeMap(async () => RetryContext.current()?.idempotencyKey)));
    await retry.execute(
      async (first) => {
        expect(await keyAtReply()).toBe(first.idempotencyKey);
        expect(await RetryContext.detached(keyAtReply)).toBeUndefined();
        await RetryContext.detached(() =>
          retry.execute(async (second) => expect(await keyAtReply()).toBe(second.idempotencyKey)),
        );
      },
      { maxAttempts: 1 },
    );
  });

  it('runs guards, interceptors and filters in the context', async () => {
    const seen: Record<string, unknown> = {};
    const note = (place: string) => (seen[place] = RetryContext.current()?.retryAllowed);
    @Catch()
    class Filter {
      catch() {
        note('filter');
        return throwError(() => ({ code: 14, message: 'filtered' }));
      }
    }
    const providers = [
      { provide: APP_GUARD, useValue: { canActivate: async () => (note('guard'), true) } },
      {
        provide: APP_INTERCEPTOR,
        useValue: { intercept: (_: unknown, next: any) => (note('interceptor'), next.handle()) },
      },
      { provide: APP_FILTER, useClass: Filter },
    ];
    const { call } = await serve(wire, down, { metadata: { providers } });
    const { retry } = await caller();
    const options = { retryAt: 'here', maxAttempts: 1 } as const;
    const error = await failureOf(retry.execute(() => firstValueFrom(call()), options));
    expect(error.message).toContain('filtered');
    expect(seen).toEqual({ guard: false, interceptor: false, filter: false });
  });

  it("applies the service's own deadline, and frees work that outlives the reply", async () => {
    let later!: () => unknown;
    const root = { propagation: { deadline: '5s' } };
    const handle = (note: unknown) => {
      const resumed = new Promise<void>((resolve) => (later = () => (resolve(), context)));
      const context = resumed.then(() => RetryContext.current());
      return note;
    };
    const { call, runs } = await serve(wire, handle, { root });
    await firstValueFrom(call());
    expect(runs[0].remainingMs).toBeLessThanOrEqual(5000);
    expect(await later()).toBeUndefined();
  });

  it('ignores the flag and the deadline of a caller that it does not accept', async () => {
    const root = { ...NO_WAITS, propagation: { acceptFrom: false } };
    const { call, runs } = await serve(wire, (note) => note, { root });
    const { retry } = await caller();
    await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s', retryAt: 'here' });
    expect(runs).toMatchObject([{ retryAllowed: true, remainingMs: undefined }]);
  });

  it('works with a callee that does not use the library', async () => {
    const { call, runs } = await serve(wire, (note) => (runs.length < 3 ? busy() : note), {
      root: false,
    });
    const { retry } = await caller();
    const reply = await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s' });
    expect(reply).toEqual(NOTE);
    expect(runs).toEqual([{ note: NOTE }, { note: NOTE }, { note: NOTE }]);
  });

  it('gives a caller the same error whether or not the reply is flagged', async () => {
    const plain = await serve(wire, busy, { root: false });
    const flagging = await serve(wire, () => flagging.retry.execute(down).catch(busy));
    const { retry } = await caller();
    const shown = async (work: Promise<unknown>) => {
      const error = await failureOf(work);
      return { ...error, message: error.message, metadata: undefined };
    };
    const expected = await shown(firstValueFrom(plain.call()));
    expect(await shown(firstValueFrom(flagging.call()))).toEqual(expected);
    expect(await shown(retry.execute(() => firstValueFrom(flagging.call())))).toEqual(expected);
  });

  it('sends nothing of ours from an app with instrument: false', async () => {
    const { call, runs } = await serve(wire, (note) => note);
    const { retry } = await caller({ instrument: false });
    await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s', retryAt: 'here' });
    expect(runs).toMatchObject([{ retryAllowed: true, remainingMs: undefined }]);
  });
}

/** What holds where there is a peer and no broker. */
export function peerContract(wire: Wire) {
  it('retries an RPC that never connected, also when its error is replaced', async () => {
    const call = wire.connect(await freePort());
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => firstValueFrom(call()).catch(down), { name: 'call' }));
    expect(metrics.get('call')).toMatchObject({ attempts: 3, stopped: { exhausted: 1 } });
  });

  it('does not repeat an RPC whose connection was lost, also when its error is replaced', async () => {
    const { app, call, runs } = await serve(wire, never);
    const { retry, metrics } = await caller();
    const failure = failureOf(
      retry.execute(() => firstValueFrom(call()).catch(down), { name: 'call' }),
    );
    await until(() => runs.length === 1);
    await app.close();
    await failure;
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { unsafeWrite: 1 } });
  });

  it('asks sendTo and acceptFrom about the peer', async () => {
    const asked: unknown[] = [];
    const acceptFrom = (address: unknown) => asked.push(address) > 0;
    const { call, port } = await serve(wire, (note) => note, {
      root: { propagation: { acceptFrom } },
    });
    const { retry } = await caller({ sendTo: (url) => asked.push(url.host) > 0 });
    await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s' });
    expect(asked).toEqual([`127.0.0.1:${port}`, '127.0.0.1']);
  });

  it.each([
    ['leaves the host out', ['orders.example.com']],
    ['throws', () => JSON.parse('{')],
  ])('sends the message alone when sendTo %s', async (_, sendTo) => {
    const { call, runs } = await serve(wire, (note) => note);
    const { retry } = await caller({ sendTo });
    await retry.execute(() => firstValueFrom(call()), { attemptTimeout: '20s', retryAt: 'here' });
    expect(runs).toMatchObject([{ note: NOTE, retryAllowed: true, remainingMs: undefined }]);
  });
}
