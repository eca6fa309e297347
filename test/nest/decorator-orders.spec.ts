import { Controller, Post } from '@nestjs/common';
import fc from 'fast-check';
import { AsyncLocalStorage } from 'node:async_hooks';
import { Retryable, RetryContext, RetryModule } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule, DeferredRetryService } from 'nestjs-retryable/deferred';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { connectionTo, EMPTY, eventually, startApp } from '../deferred/queue-app.js';
import { serve, start } from '../idempotency/apps.js';
import { startPglite } from '../support/pglite-server.js';
import type { TestServer } from '../support/server-process.js';

/** The initials of the decorators, from the top down. */
const STACKS = ',R,I,D,RI,IR,RD,DR,ID,DI,RID,RDI,IRD,IDR,DRI,DIR'.split(',');
const isRefused = (stack: string) => /D.*R/.test(stack);
const ALLOWED = STACKS.filter((stack) => !isRefused(stack));

let server: TestServer;
beforeAll(async () => void (server = await startPglite()), 120_000);
afterAll(() => server.stop());

const caller = new AsyncLocalStorage<true>();
const runsById = new Map<string, { body: string; key: string | undefined; inCaller: boolean }[]>();
beforeEach(() => runsById.clear());

/** Adds a method that fails on its first run for each id. */
function addMethod(type: any, key: string, stack: string, idempotent: any, ...above: any[]) {
  const decorators = {
    R: () => Retryable({ backoff: 0, budget: false }),
    I: () => Idempotent(idempotent),
    D: () => Deferred({ backoff: 1 }),
  };
  async function value(id = key) {
    const runs = runsById.get(id) ?? [];
    const inCaller = caller.getStore() === true;
    runs.push({ body: type.name, key: RetryContext.current()?.idempotencyKey, inCaller });
    runsById.set(id, runs);
    if (runs.length === 1) throw new Error('Blip');
  }
  const all = [...above, ...Array.from(stack, (initial) => decorators[initial]())];
  const descriptor = { value, writable: true, configurable: true };
  Object.defineProperty(
    type.prototype,
    key,
    Reflect.decorate(all, type.prototype, key, descriptor),
  );
}

const named = (name: string, base: any = Object) => ({ [name]: class extends base {} })[name];

/** What three calls with one id must come to. */
function expectedOf(stack: string) {
  const rejections = /[RD]/.test(stack) ? 0 : 1;
  return { rejections, runs: 1 + (stack.includes('I') ? 1 : 3 - rejections) };
}

interface Subject {
  type: any;
  key: string;
  /** Of the method that a call reaches, and the class that it is written in. */
  stack: string;
  body: string;
}

async function expectBehaviour(subjects: Subject[]) {
  const store = new MemoryIdempotencyStore();
  const { app, reaches, close } = await startApp(server, {
    imports: [IdempotencyModule.forRoot({ store, scope: 'shared' })],
    providers: [...new Set(subjects.map(({ type }) => type))],
    module: { pollInterval: 25 },
  });
  const idOf = ({ type, key, stack }: Subject) => `${type.name}.${key} with '${stack}'`;
  const rejected: string[] = [];
  for (let round = 0; round < 3; round++) {
    for (const subject of subjects) {
      const call = () => app.get(subject.type)[subject.key](idOf(subject));
      await caller.run(true, call).catch(() => rejected.push(idOf(subject)));
    }
    await reaches();
  }
  await close();
  for (const subject of subjects) {
    const { stack, body } = subject;
    const id = idOf(subject);
    const runs = runsById.get(id)!;
    const rejections = rejected.filter((each) => each === id).length;
    expect({ id, rejections, runs: runs.length }).toEqual({ id, ...expectedOf(stack) });
    const key = stack === '' ? undefined : expect.any(String);
    expect({ id, ...runs[0] }).toEqual({ id, body, key, inCaller: !stack.includes('D') });
    expect({ id, ...runs[1] }).toEqual({ id, ...runs[0] });
  }
}

describe('on one method', () => {
  it('every order and subset does the work of each of its decorators', async () => {
    await expectBehaviour(
      ALLOWED.map((stack) => {
        const type = named(`Only${stack}`);
        addMethod(type, 'run', stack, { key: String });
        return { type, key: 'run', stack, body: type.name };
      }),
    );
  });

  it.each(STACKS.filter(isRefused))('%s is refused with the fix', (stack) => {
    expect(() => addMethod(named('Orders'), 'run', stack, { key: String })).toThrow(
      /^Orders.run: @Retryable is below @Deferred.*Give its options to @Deferred/,
    );
  });

  it.each([
    ['@Deferred', [Deferred()]],
    ['@Idempotent', [Idempotent({ key: String })]],
    ['@Idempotent', [Idempotent({ key: String }), Retryable()]],
  ] as [string, any[]][])('%s refuses a generator, whose call does no work: %#', (name, stack) => {
    class Orders {
      async *list() {}
    }
    const descriptor = Object.getOwnPropertyDescriptor(Orders.prototype, 'list');
    expect(() => Reflect.decorate(stack, Orders.prototype, 'list', descriptor)).toThrow(
      `Orders.list: ${name} is on a generator. Put it on an async method`,
    );
  });

  it('a second @Deferred is refused', () => {
    expect(() => addMethod(named('Orders'), 'run', 'DD', {})).toThrow('@Deferred is there twice');
  });

  it('every order works on a route', async () => {
    const type = named('Routes');
    const stacks = ALLOWED.filter((stack) => stack.includes('I'));
    for (const stack of stacks) addMethod(type, stack, stack, {}, Post(stack));
    Controller()(type);
    const queue = { queue: 'routes', ...connectionTo(server), pollInterval: 25 };
    const imports = [RetryModule.forRoot(), DeferredRetryModule.forRoot(queue)];
    const { app, post } = await serve('express', { imports, controllers: [type] });
    const rejected: string[] = [];
    for (const stack of [...stacks, ...stacks, ...stacks]) {
      if ((await post(`/${stack}`)).status !== 201) rejected.push(stack);
    }
    await eventually(async () =>
      expect(await app.get(DeferredRetryService).counts()).toEqual(EMPTY),
    );
    expect(rejected).toEqual(['I']);
    expect(stacks.map((stack) => runsById.get(stack)!.length)).toEqual(stacks.map(() => 2));
  });
});

describe('across a class', () => {
  it('no stack keeps another from being declared after it', () => {
    for (const first of ALLOWED) {
      for (const second of STACKS) {
        const base = named('Base');
        addMethod(base, 'a', first, { key: String });
        for (const [type, key] of [
          [named('Sub', base), 'a'],
          [base, 'b'],
        ] as const) {
          const declare = expect(() => addMethod(type, key, second, { key: String }));
          if (isRefused(second)) declare.toThrow('@Retryable is below @Deferred');
          else declare.not.toThrow();
        }
      }
    }
  });

  it('each method goes by its own decorators, also if it is inherited or overridden', async () => {
    const stack = fc.constantFrom(...ALLOWED);
    const method = fc.record({ stack, override: fc.option(stack, { freq: 2 }) });
    const family = fc.array(method, { minLength: 2, maxLength: 4 });
    // One app for all of them, since starting a worker is what takes the time.
    const subjects = fc.sample(family, { seed: 1, numRuns: 12 }).flatMap((methods, n) => {
      const base = named(`Base${n}`);
      const sub = named(`Sub${n}`, base);
      for (const [i, { stack }] of methods.entries())
        addMethod(base, `m${i}`, stack, { key: String });
      return methods.flatMap(({ stack, override }, i) => {
        const own = { type: base, key: `m${i}`, stack, body: base.name };
        if (override === null) return [own, { ...own, type: sub }];
        addMethod(sub, own.key, override, { key: String, name: `override ${n} ${i}` });
        return [own, { ...own, type: sub, stack: override, body: sub.name }];
      });
    });
    await expectBehaviour(subjects);
  });

  it('an @Idempotent override of an @Idempotent method is asked for a name', async () => {
    const base = named('Base');
    const sub = named('Sub', base);
    for (const type of [base, sub]) addMethod(type, 'run', 'I', { key: String });
    await expect(start({ providers: [sub] })).rejects.toThrow(
      /^Base.run and Sub.run would both store .*@Idempotent\(\{ name \}\)/,
    );
  });
});
