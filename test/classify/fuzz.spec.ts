import fc from 'fast-check';
import { classify } from '../../lib/classify/classify.js';
import { readMatcher } from '../../lib/classify/matcher.js';
import { readResponseSignals } from '../../lib/classify/response-signals.js';
import { summarize } from '../../lib/classify/summary.js';
import { neverConnected } from '../../lib/classify/unsent.js';
import { Setting } from '../../lib/settings/setting.js';
import { clearsWrite } from './verdict.js';

const runs = { seed: 7, numRuns: 1000 };
const matchers = [Error, class {}, 503, 'ECONNRESET', () => false].map((value) =>
  readMatcher(value, new Setting('test')),
);

function examine(value: unknown) {
  const verdict = classify(value);
  for (const matcher of matchers) matcher.matches(value, verdict);
  return { verdict, unsent: neverConnected(value), summary: summarize(value, verdict) };
}

function explode(): never {
  throw new Error('unreadable');
}
const revoked = Proxy.revocable({}, {});
revoked.revoke();
const unreadable = [
  revoked.proxy,
  new Proxy({}, new Proxy({}, { get: () => explode })),
  Object.create(null),
  { get: explode },
  { length: Infinity },
];
// By index, since fast-check itself would trip over these.
const hostile = fc.nat(unreadable.length - 1).map((index) => () => unreadable[index]);

const KEYS =
  `name code message cause errors status statusCode response headers config method options
  request signal reason metadata details $metadata driverError errorLabels meta severity ok stack
  constructor dependency retryAfterMs retry-after`.split(/\s+/);
const TELLING = `AggregateError AbortError TypeError SyntaxError CircuitOpenError MongoServerError
  PrismaClientKnownRequestError DriverAdapterError ECONNREFUSED EPROTO 40001 JSON post`.split(
  /\s+/,
);

/** Recipes for errors, whose fields hold anything, throw, or point back at an enclosing error. */
const { recipe } = fc.letrec<{ recipe: (outer: object[]) => unknown; part: any }>((tie) => ({
  part: fc.oneof(
    { maxDepth: 4 },
    fc
      .constantFrom<unknown>(...TELLING, 4, 14, 429, 503, NaN, true, 1n, Symbol())
      .map((value) => () => value),
    fc.anything({ maxDepth: 1 }).map((value) => () => value),
    hostile,
    fc.nat().map((index) => (outer) => outer[index % outer.length]),
    fc
      .array(tie('recipe'), { maxLength: 2 })
      .map((list) => (outer) => list.map((make) => make(outer))),
    tie('recipe'),
  ),
  recipe: fc
    .array(fc.tuple(fc.constantFrom(...KEYS), fc.option(tie('part'))), { maxLength: 8 })
    .map((fields) => (outer) => {
      const error = new Error();
      delete error.stack;
      for (const [key, make] of fields) {
        const content = make ? { value: make([...outer, error]) } : { get: explode };
        Object.defineProperty(error, key, { ...content, configurable: true, enumerable: true });
      }
      return error;
    }),
}));

it('gives a sound verdict on anything at all', () => {
  fc.assert(
    fc.property(fc.oneof(hostile, { arbitrary: recipe, weight: 20 }), (make) => {
      const value = make([]);
      const { verdict, unsent, summary } = examine(value);
      expect(Number.isFinite(verdict.retryAfterMs ?? 0)).toBe(true);
      expect(unsent && !clearsWrite(value)).toBe(false);
      expect(summary.name + (summary.code ?? '')).toMatch(/^[\w.$-]{1,128}$/);
    }),
    { ...runs, numRuns: 400 },
  );
});

describe('the work is bounded', () => {
  let reads: number;
  const counted = <T extends object>(target: T) =>
    new Proxy(target, { get: (_, key) => (reads++, target[key]) });
  const deep = (size: number) =>
    Array.from({ length: size }).reduce((cause) => counted({ cause }), undefined);
  const aggregate = (errors: unknown[]) =>
    counted({ name: 'AggregateError', errors: counted(errors) });
  const wide = (size: number) => aggregate(Array.from({ length: size }, () => counted({})));
  const nested = (size: number) =>
    Array.from({ length: size }).reduce((inner) => aggregate([inner, counted({}), inner]), {});

  function readsOf(value: unknown) {
    reads = 0;
    examine(value);
    return reads;
  }

  it.each([deep, wide, nested])('for 10,000 errors, as for 200: %p', (build) => {
    expect(readsOf(build(10_000))).toBe(readsOf(build(200)));
  });

  it('for an error that makes up new causes and members for ever', () => {
    const endless = () =>
      counted({
        name: 'AggregateError',
        get errors() {
          return new Proxy([], { get: (_, key) => (key === 'length' ? 2 ** 32 : endless()) });
        },
      });
    expect(readsOf(endless())).toBeLessThan(50_000);
  });
});

it('reads any response headers as a finite wait or none', () => {
  const name = fc.constantFrom(
    'Retry-After',
    'retry-after-ms',
    'grpc-retry-pushback-ms',
    'date',
    'x-should-retry',
    'retry-not-allowed',
  );
  const text = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.string({ unit: fc.constantFrom('9', '0', '99999999', '-', '.', ',', ' ', 'e', 'Sun,') }),
    fc.double().map(String),
    fc.date().map((date) => date.toUTCString()),
  );
  const value = fc.oneof(text, fc.array(text), fc.anything({ maxDepth: 1 }));
  fc.assert(
    fc.property(fc.dictionary(name, value), (headers) => {
      const wait = readResponseSignals(503, headers).retryAfterMs ?? 0;
      expect(Number.isSafeInteger(wait) && wait >= 0).toBe(true);
    }),
    runs,
  );
  for (const headers of unreadable) {
    expect(readResponseSignals(503, headers)).toEqual(readResponseSignals(503, {}));
  }
});
