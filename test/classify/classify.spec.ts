import { runInNewContext } from 'node:vm';
import {
  BadGatewayException,
  BadRequestException,
  ConflictException,
  HttpException,
  InternalServerErrorException,
} from '@nestjs/common';
import { classify, isTransactionConflict, isTransient } from '../../lib/classify/classify.js';
import { readResponseSignals } from '../../lib/classify/response-signals.js';
import { summarize } from '../../lib/classify/summary.js';
import { neverConnected } from '../../lib/classify/unsent.js';
import * as own from '../../lib/index.js';
import { RetryConfigError } from '../../lib/settings/setting.js';
import { failureOf } from './loopback.js';
import { verdictOf } from './verdict.js';

const error = (fields: object) => Object.assign(new Error('failed'), fields);
const refused = error({ code: 'ECONNREFUSED', syscall: 'connect' });
const reset = error({ code: 'ECONNRESET', syscall: 'read' });
const deadlock = error({ code: '40P01', severity: 'ERROR' });
const response = (status: number, headers = {}) => error({ response: { status, headers } });

describe('a bug', () => {
  it.each(['null.x', 'missing', 'new Array(-1)', 'JSON.parse("{bad")', 'decodeURI("%")', '('])(
    'such as %s is permanent, in any realm',
    async (code) =>
      expect(classify(await failureOf(() => runInNewContext(code))).kind).toBe('permanent'),
  );

  it('stays permanent after a failed response', () => {
    expect(classify(new TypeError('x'), readResponseSignals(503, {})).kind).toBe('permanent');
  });
});

it.each([
  undefined,
  null,
  0,
  'text',
  {},
  new Error('x'),
  error({ code: '23505' }),
  error({ status: 1 }),
])('has nothing to say of %p', (value) => {
  expect(verdictOf(value)).toMatchObject({ kind: 'unknown', noEffect: false, status: undefined });
  expect(classify(value)).toBe(classify(new Error()));
  expect(Object.isFrozen(classify(value))).toBe(true);
});

it.each([
  [new own.AttemptTimeoutError(5), { kind: 'transient', noEffect: false }],
  [new own.DeadlineExceededError(), { kind: 'transient', noEffect: false }],
  [new own.CircuitOpenError('db', 70), { kind: 'transient', noEffect: true, retryAfterMs: 70 }],
  [new own.RateLimitedError('db', 9), { kind: 'transient', noEffect: true, retryAfterMs: 9 }],
  [new own.BulkheadFullError('db'), { kind: 'transient', noEffect: true, retryAfterMs: undefined }],
  [new own.CallCancelledError(), { kind: 'permanent' }],
  [new RetryConfigError('bad'), { kind: 'permanent' }],
])('knows its own %s, whose status no dependency sent', (thrown, expected) => {
  expect(verdictOf(thrown)).toMatchObject({
    ...expected,
    status: undefined,
    timedOutDownstream: false,
  });
});

describe('a wrapped error', () => {
  it('is judged by the outermost error that says anything', () => {
    expect(isTransient(new Error('x', { cause: new Error('y', { cause: reset }) }))).toBe(true);
    expect(isTransient(new BadRequestException('x', { cause: reset }))).toBe(false);
    expect(isTransient(new BadGatewayException('x', { cause: response(404) }))).toBe(true);
  });

  it('keeps the headers of the response beneath', () => {
    const cause = response(504, { 'retry-after': '3', 'retry-not-allowed': 'true' });
    expect(classify(new BadGatewayException('x', { cause }))).toMatchObject({
      status: 502,
      retryAfterMs: 3000,
      flagged: true,
      timedOutDownstream: true,
    });
  });

  it('is still a conflict inside a 500, but not inside a 409', () => {
    expect(isTransactionConflict(new InternalServerErrorException('x', { cause: deadlock }))).toBe(
      true,
    );
    expect(classify(new ConflictException('x', { cause: deadlock })).kind).toBe('permanent');
  });

  it.each(['driverError', 'original', 'originalError'])('is found under %s', (key) => {
    expect(isTransactionConflict(error({ [key]: deadlock }))).toBe(true);
  });
});

it("takes no HttpException of the method's own as proof that nothing happened", () => {
  expect(verdictOf(new HttpException('x', 429))).toMatchObject({
    kind: 'transient',
    noEffect: false,
  });
});

describe('the last response', () => {
  const busy = readResponseSignals(429, { 'retry-after': '2' });
  const expected = { kind: 'transient', status: 429, retryAfterMs: 2000, write: undefined };

  it.each([new Error('not ok'), undefined, 'text', new HttpException('x', 429)])(
    'speaks for %p',
    (value) => {
      expect(classify(value, busy)).toMatchObject(expected);
    },
  );

  it('makes an unclassified error permanent after a 404', () => {
    expect(classify(new Error(), readResponseSignals(404, {})).kind).toBe('permanent');
  });

  it.each([reset, new BadRequestException(), response(429)])('does not speak for %s', (value) => {
    expect(classify(value, busy)).toEqual(classify(value));
  });
});

describe('an AggregateError', () => {
  const of = (...members: unknown[]) => verdictOf(new AggregateError(members));

  it('is permanent only if every member is', () => {
    expect(of(response(404), response(400)).kind).toBe('permanent');
    expect(of(response(404), new Error()).kind).toBe('unknown');
    expect(of(response(404), response(503))).toMatchObject({ kind: 'transient', status: 503 });
    expect(of(reset, deadlock).kind).toBe('conflict');
  });

  it('proves that nothing happened only if every member does', () => {
    expect(of(refused, response(429)).noEffect).toBe(true);
    expect(of(refused, reset).noEffect).toBe(false);
    expect(neverConnected(new AggregateError([refused, reset]))).toBe(false);
    const tooManyToRead = new AggregateError([...Array(500).fill(refused), reset]);
    expect(neverConnected(tooManyToRead)).toBe(false);
  });

  it('asks for the longest wait, and has a key only if all of its writes share it', () => {
    const after = (seconds: number) => response(429, { 'retry-after': seconds });
    expect(of(after(1), after(5), after(2)).retryAfterMs).toBe(5000);
    const post = (key: string) =>
      error({ config: { method: 'post', headers: { 'idempotency-key': key } } });
    expect(of(post('a'), reset, post('a')).write).toMatchObject({ kind: 'http', key: 'a' });
    expect(of(post('a'), post('b')).write).toMatchObject({ kind: 'http', key: undefined });
  });
});

describe('a summary', () => {
  class PaymentError extends Error {}

  it.each([
    [
      new TypeError('fetch failed', { cause: refused }),
      { name: 'TypeError', code: 'ECONNREFUSED' },
    ],
    [new BadRequestException('secret'), { name: 'BadRequestException', status: 400 }],
    [new PaymentError('secret'), { name: 'PaymentError' }],
    [new DOMException('secret', 'TimeoutError'), { name: 'TimeoutError' }],
    [error({ name: 'a\nb', code: 'https://host/?secret' }), { name: 'Error' }],
    [error({ name: 'n'.repeat(65), code: 11000 }), { name: 'Error', code: '11000' }],
    [{ name: 'Ada', message: 'secret' }, { name: 'Object' }],
    ['secret', { name: 'string' }],
    [null, { name: 'null' }],
  ])('holds identifiers and nothing else (%#)', (value, expected) => {
    expect(summarize(value, classify(value))).toStrictEqual(expected);
  });
});
