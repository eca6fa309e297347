import { Readable } from 'node:stream';
import fc from 'fast-check';
import {
  deserialize,
  serialize,
  UnstorableValueError,
} from '../../lib/serialization/serialization.js';

const roundTrip = (value) => deserialize(serialize(value, 'value')) as any;
const nested = (levels) => Array.from({ length: levels }).reduce((inner) => [inner], []);

describe('values stored as text', () => {
  it.each([
    ['undefined', undefined],
    ['null', null],
    ['numbers that JSON lacks', [NaN, Infinity, -Infinity, -0, 0]],
    ['a negative zero after a zero', [0, -0]],
    ['a Date', new Date('2020-02-29T12:00:00.123Z')],
    ['a BigInt', -(2n ** 80n)],
    ['a Buffer', Buffer.from([0, 255, 7])],
    ['an empty Buffer', Buffer.alloc(0)],
    ['a Uint8Array', new Uint8Array([1, 2])],
    ['a Map with object keys', new Map([[{ id: 1 }, new Set([1n, undefined])]])],
    ['an undefined field', { note: undefined }],
    ['data that looks like a row', ['Buffer', 'AAAA']],
    ['100 levels', nested(100)],
  ])('brings back %s', (_, value) => {
    expect(roundTrip(value)).toStrictEqual(value);
  });

  it('brings back any mix of them', () => {
    const values = fc.anything({
      withBigInt: true,
      withMap: true,
      withSet: true,
      stringUnit: 'binary',
    });
    fc.assert(
      fc.property(values, (value) => expect(roundTrip(value)).toEqual(value)),
      { seed: 1, numRuns: 200 },
    );
  });

  it('brings back an invalid Date', () => {
    expect(roundTrip(new Date(NaN)).getTime()).toBeNaN();
  });

  it('brings back a DTO as a plain object', () => {
    class Base {
      id = 1;
    }
    class Dto extends Base {
      at = new Date(0);
    }
    expect(roundTrip(new Dto())).toStrictEqual({ id: 1, at: new Date(0) });
  });

  it('keeps cycles, and stores a shared object once', () => {
    const parent: any = { children: [] };
    parent.children.push({ parent });
    const copy = roundTrip(parent);
    expect(copy.children[0].parent).toBe(copy);

    const doubling = Array.from({ length: 60 }).reduce((inner) => [inner, inner], []);
    expect(serialize(doubling, 'value').length).toBeLessThan(1000);
  });

  it('keeps a __proto__ key as data', () => {
    const copy = roundTrip(JSON.parse('{"__proto__":{"admin":true},"constructor":1}'));
    expect(Object.keys(copy)).toEqual(['__proto__', 'constructor']);
    expect(copy.admin).toBeUndefined();
  });

  it('escapes what PostgreSQL refuses', () => {
    const value = { 'a\0': '\0 \ud800 \udfff' };
    expect(serialize(value, 'value')).toMatch(/^[ -~]+$/);
    expect(roundTrip(value)).toEqual(value);
  });

  it('accepts a Buffer or a string just under 1 MB', () => {
    expect(roundTrip(Buffer.alloc(1_048_000))).toHaveLength(1_048_000);
    expect(roundTrip('x'.repeat(1_048_000))).toHaveLength(1_048_000);
  });

  class Money {
    get cents() {
      return 1;
    }
  }
  class Stack extends Array {
    peek() {}
  }

  it.each([
    [{ order: { onDone() {} } }, 'value.order.onDone is a function'],
    [{ 'a b\n': Symbol('s') }, 'value["a b\\n"] is a symbol'],
    [[1, Readable.from([])], 'value[1] is an instance of Readable, which has methods'],
    [new Map([['price', new Money()]]), 'value[0] is an instance of Money'],
    [{ stack: new Stack() }, 'value.stack is an instance of Stack'],
    [{ later: Promise.resolve() }, 'value.later is an instance of Promise'],
    [{ boxed: Object('text') }, 'value.boxed is an instance of String'],
    [{ file: Buffer.alloc(1_048_577) }, 'value.file takes the data past 1 MB'],
    [{ text: 'é'.repeat(600_000) }, 'value.text takes the data past 1 MB'],
    [{ holes: Object.assign([], { length: 4e9 }) }, 'takes the data past 1 MB'],
    [nested(50_000), 'is nested more than 100 levels deep'],
  ])('refuses what would not come back, naming its path (%#)', (value, message) => {
    expect(() => serialize(value, 'value')).toThrow(
      expect.objectContaining({
        constructor: UnstorableValueError,
        message: expect.stringContaining(message),
      }),
    );
  });

  it('constructs nothing that stored text names', () => {
    expect(() => deserialize('[["WebSocket","x"]]')).toThrow('unknown type "WebSocket"');
  });

  it('reads and writes the stored format unchanged', () => {
    const value = [
      { at: new Date(0) },
      5n,
      Buffer.from('hi'),
      new Map([[NaN, new Set([undefined])]]),
    ];
    const text =
      '[[1,[1,4,5,6]],[2,[[2,3]]],[0,"at"],[3,"1970-01-01T00:00:00.000Z"],[8,"5"],' +
      '["Buffer","aGk="],[5,[[7,8]]],["Number","NaN"],[6,[9]],[-1]]';
    expect(serialize(value, 'value')).toBe(text);
    expect(deserialize(text)).toStrictEqual(value);
  });
});
