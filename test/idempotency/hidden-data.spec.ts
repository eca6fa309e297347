import { Injectable } from '@nestjs/common';
import { transformSync } from 'esbuild';
import { MongoClient } from 'mongodb';
import { createSecretKey } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { readFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { runInThisContext } from 'node:vm';
import { Idempotent, MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { start } from './apps.js';

let runs: number;
beforeEach(() => void (runs = 0));

class Money {
  readonly currency = 'EUR';
  readonly #cents: number;

  constructor(cents: number) {
    this.#cents = cents;
  }

  get cents() {
    return this.#cents;
  }
}

@Injectable()
class Billing {
  @Idempotent({ key: (id) => id })
  async charge(_id: string, _input: unknown) {
    return ++runs;
  }

  @Idempotent({ key: () => 'a', fingerprint: (money: Money) => money.cents })
  async refund(_money: Money) {
    return ++runs;
  }
}

/** A class with a `#field`, as a build for an older target leaves it. */
function compiled(minify: boolean): new (cents: number) => object {
  const source =
    'export class Money { #c; constructor(c) { this.#c = c } show() { return this.#c } }';
  const { code } = transformSync(source, {
    target: 'es2021',
    format: 'iife',
    globalName: 'built',
    minify,
  });
  return runInThisContext(`(() => { ${code}; return built.Money })()`);
}

const billingOn = async (store = new MemoryIdempotencyStore()) =>
  (await start({ providers: [Billing] }, { store })).get(Billing);

const AMOUNT = Symbol('amount');
const amounts = new WeakMap<object, number>();
class Handle {
  get cents() {
    return amounts.get(this);
  }
}
class Order extends EventEmitter {
  constructor(readonly total: number) {
    super();
  }
}
class Price extends Money {
  toJSON() {
    return this.cents;
  }
}

class Basket extends Map {
  readonly #total: number;

  constructor(total: number) {
    super();
    this.#total = total;
  }

  toJSON() {
    return this.#total;
  }
}
/** From source, so that no compiler turns its private members into something else. */
const classOf = (body: string) =>
  runInThisContext(`(class Line { ${body}; constructor(n) { this.n = n } })`);
const WithStatic = classOf('static #next = 1; static next() { return this.#next++ }');
const WithAccessor = classOf('get #double() { return this.n * 2 } show() { return this.#double }');

it.each<[string, (n: number) => unknown]>([
  ['a symbol key', (n) => ({ [AMOUNT]: n })],
  ['a field that is not enumerable', (n) => Object.defineProperty({}, 'cents', { value: n })],
  ['an inherited field', (n) => Object.create({ cents: n })],
  ['a getter', (n, handle = new Handle()) => (amounts.set(handle, n), handle)],
  ["an error's message", (n) => new Error(`${n}`)],
  ["an error's cause", (n) => new Error('Declined', { cause: n })],
  ['a boxed number', (n) => Object(n)],
  ['Headers', (n) => new Headers({ amount: `${n}` })],
  ['FormData', (n, form = new FormData()) => (form.set('amount', `${n}`), form)],
  ['a field of an array', (n) => Object.assign(['a'], { total: n })],
  ['a field of a Map', (n) => Object.assign(new Map(), { total: n })],
  ['a field of an emitter', (n) => new Order(n)],
  ['a member of a Set', (n) => new Set([new Error(`${n}`)])],
  ['#fields, by way of toJSON()', (n) => new Price(n)],
  ["a Map's #fields, by way of toJSON()", (n) => new Basket(n)],
  ["a DOMException's message", (n) => new DOMException(`${n}`)],
  ['a field beside a static #field', (n) => new WithStatic(n)],
  ['a field beside a #getter', (n) => new WithAccessor(n)],
])('compares data that is in %s', async (_where, make) => {
  const billing = await billingOn();
  await billing.charge('a', make(1));
  expect(await billing.charge('a', make(1))).toBe(1);
  await expect(billing.charge('a', make(2))).rejects.toMatchObject({ reason: 'keyReused' });
});

it('tells an input with such data from one without', async () => {
  const billing = await billingOn();
  await billing.charge('a', {});
  await expect(billing.charge('a', { [AMOUNT]: 1 })).rejects.toMatchObject({ reason: 'keyReused' });
});

it.each<[string, () => unknown]>([
  ['#fields', () => new Money(1)],
  ['#fields of a base class, deep inside', () => ({ lines: [new (class extends Money {})(1)] })],
  [
    '#fields that only a static method reads',
    () => new (classOf('#c; static of(x) { return x.#c }'))(1),
  ],
  ['compiled #fields', () => new (compiled(false))(1)],
  ['compiled and minified #fields', () => new (compiled(true))(1)],
  ['a Blob', () => new Blob(['a'])],
  ['a Promise', () => Promise.resolve(1)],
  ['an iterator', () => [1].values()],
  ['a WeakRef', () => new WeakRef({})],
  ['a key', () => createSecretKey('a', 'utf8')],
])('refuses %s before the method runs, and leaves the key free', async (_what, make) => {
  const billing = await billingOn();
  await expect(billing.charge('a', make())).rejects.toThrow(
    /^Billing.charge cannot tell a duplicate .* an instance of .*toJSON\(\).*fingerprint/,
  );
  expect(await billing.charge('a', 'plain')).toBe(1);
});

it('takes #fields that fingerprint picks', async () => {
  const billing = await billingOn();
  expect([await billing.refund(new Money(1)), await billing.refund(new Money(1))]).toEqual([1, 1]);
  await expect(billing.refund(new Money(2))).rejects.toMatchObject({ reason: 'keyReused' });
});

class Filter {
  declare text?: string;

  constructor(fields: Partial<Filter>) {
    Object.assign(this, fields);
  }

  get readAt() {
    return this.text && Math.random();
  }
}

it.each<[string, () => unknown]>([
  ['a getter beside fields', () => new Filter({ text: 'a' })],
  ['an instance with no fields set', () => new Filter({})],
  [
    'an enumerable getter of its class',
    () =>
      Object.assign(
        Object.create({
          get readAt() {
            return Math.random();
          },
        }),
        { text: 'a' },
      ),
  ],
  ['a MongoDB session', () => new MongoClient('mongodb://127.0.0.1:1').startSession()],
  ['a stream', () => Readable.from([Math.random()])],
  ['a web stream', () => new ReadableStream()],
  ['a socket', () => Object.assign(new Socket(), { id: Math.random() })],
  ['an AbortController and its signal', () => [new AbortController(), AbortSignal.abort()]],
])('knows a duplicate that has %s', async (_what, make) => {
  const billing = await billingOn();
  expect([await billing.charge('a', make()), await billing.charge('a', make())]).toEqual([1, 1]);
});

it('replays what release 0.1 stored for such inputs', async () => {
  // Written by that release. Never regenerate it.
  const fixture = new URL('fixtures/records-v1-hidden-data.json', import.meta.url);
  const store = new MemoryIdempotencyStore();
  for (const { id, record } of JSON.parse(readFileSync(fixture, 'utf8'))) {
    await store.put(id, '', JSON.stringify(record), 60_000);
  }
  const billing = await billingOn(store);
  const readable = [new Error('Declined'), { [AMOUNT]: 1 }, new Order(1), new Headers({ a: 'b' })];
  expect(await billing.charge('readable', readable)).toBe(1);
  expect(await billing.charge('unreadable', [new Money(1), new Blob(['a'])])).toBe(2);
  expect(runs).toBe(0);
});
