import { jest } from '@jest/globals';
import { firstValueFrom, NEVER, timeout, TimeoutError } from 'rxjs';
import { classify, isTransactionConflict, isTransient } from '../../lib/classify/classify.js';
import { readMatcher, type ErrorMatcher } from '../../lib/classify/matcher.js';
import { readResponseSignals, type ResponseSignals } from '../../lib/classify/response-signals.js';
import { AttemptTimeoutError, CircuitOpenError, RefusalError } from '../../lib/index.js';
import { Setting } from '../../lib/settings/setting.js';
import { failureOf } from './loopback.js';

const read = (value: unknown) => readMatcher(value, new Setting('Shop.buy', 'retryOn'));
const matches = (matcher: ErrorMatcher, error: unknown, last?: ResponseSignals) =>
  read(matcher).matches(error, classify(error, last));
const error = (fields: object) => Object.assign(new Error('failed'), fields);
const wrap = (cause: unknown) => new Error('wrapper', { cause });

describe('a class', () => {
  abstract class Fault {}
  class Busy extends Fault {}

  it('matches instances and their wrappers, whether or not it is an Error', () => {
    expect(matches(Fault, wrap(new Busy()))).toBe(true);
    expect(matches(Fault, new AggregateError([new Error(), new Busy()]))).toBe(true);
    expect(matches(RefusalError, new CircuitOpenError('db'))).toBe(true);
    expect(matches(Busy, new Error())).toBe(false);
  });

  it('may be a constructor function, as in rxjs', async () => {
    expect(matches(TimeoutError, await failureOf(firstValueFrom(NEVER.pipe(timeout(1)))))).toBe(
      true,
    );
    expect(matches(TimeoutError, new Error())).toBe(false);
  });

  it("matches Node's own errors under jest", async () => {
    const fromNode = await failureOf(() => new URL('['));
    expect([TypeError, Error, RangeError].map((type) => matches(type, fromNode))).toEqual([
      true,
      true,
      false,
    ]);
  });
});

describe('a status', () => {
  it.each([503, '503', ' 503 ', '5xx', '5XX'])('may be written as %p', (status) => {
    expect(matches(status, wrap(error({ response: { statusCode: 503 } })))).toBe(true);
    expect(matches(status, new Error(), readResponseSignals(503, {}))).toBe(true);
    expect(matches(status, error({ status: 404 }))).toBe(false);
  });

  it('is found beneath another status', () => {
    expect(matches(404, error({ status: 502, cause: error({ status: 404 }) }))).toBe(true);
  });

  it("does not match the status that this library's errors give to clients", () => {
    expect(matches(504, new AttemptTimeoutError(1))).toBe(false);
  });
});

it('matches a code or a name in any case, through wrappers', () => {
  expect(matches('40001', error({ driverError: error({ code: '40001' }) }))).toBe(true);
  expect(matches(' econnreset', wrap(error({ code: 'ECONNRESET' })))).toBe(true);
  expect(matches('SlowDown', wrap(error({ name: 'SlowDown' })))).toBe(true);
  expect(matches('ECONN', error({ code: 'ECONNRESET' }))).toBe(false);
});

describe('a predicate', () => {
  it('is tried on the error, then on each cause', () => {
    expect(matches((e) => e.code === 'X', wrap(wrap(error({ code: 'X' }))))).toBe(true);
    expect(matches((e: Error) => e.message === 'other', wrap(new Error()))).toBe(false);
    expect(
      matches(
        function (e) {
          return e.code === 'X';
        },
        error({ code: 'X' }),
      ),
    ).toBe(true);
    expect(
      matches(
        jest.fn(() => true),
        'anything',
      ),
    ).toBe(true);
  });

  it('is not tried on the causes of a permanent error', () => {
    expect(matches((e) => e.status !== 404, error({ status: 404, cause: new Error() }))).toBe(
      false,
    );
  });

  it('may throw on a cause, but not on the error itself', () => {
    const predicate = (e) => e.response.status === 503;
    expect(matches(predicate, error({ response: {}, cause: new Error() }))).toBe(false);
    expect(() => matches(predicate, new Error())).toThrow(TypeError);
  });

  it('may not return a promise', () => {
    expect(() => matches(() => Promise.reject(new Error()), new Error())).toThrow(
      /Shop.buy: retryOn .* promise/,
    );
  });
});

it('lets isTransient go by the verdict, not by each cause', () => {
  expect(matches(isTransient, error({ status: 400, cause: error({ code: 'EPIPE' }) }))).toBe(false);
  expect(matches(isTransient, new Error(), readResponseSignals(503, {}))).toBe(true);
  expect(matches(isTransient, new Error())).toBe(false);
});

it('lets only isTransactionConflict and codes name a conflict', () => {
  const exact = [isTransactionConflict, '40001', 'ER_LOCK_DEADLOCK', 'TransientTransactionError'];
  const broad = [Error, () => true, isTransient, 500, 'QueryFailedError', 'error'];
  expect([...exact, ...broad].filter((value) => read(value).namesConflict)).toEqual(exact);
});

it.each([
  [14, /is 14. A number is an HTTP status.*'UNAVAILABLE'/],
  [40001, /as a string \('40001'\)/],
  [503.5, /HTTP status/],
  [NaN, /HTTP status/],
  ['429,503', /Use a list/],
  ['socket hang up', /predicate to test a message/],
  ['', /Use an error class/],
  [/busy/, /Use an error class/],
  [null, /Use an error class/],
])('refuses %p and says what to write', (value, message) => {
  expect(() => read(value)).toThrow(message);
});
