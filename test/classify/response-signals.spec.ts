import { AxiosHeaders } from 'axios';
import { hasFlag, headerValues } from '../../lib/classify/headers.js';
import { readResponseSignals, wasTurnedAway } from '../../lib/classify/response-signals.js';

const date = 'Sun, 06 Nov 1994 08:49:30 GMT';
const waitOf = (headers: object) => readResponseSignals(503, headers).retryAfterMs;

it.each([
  new Headers({ 'X-A': '1' }),
  new AxiosHeaders({ 'X-A': '1' }),
  new Map([['x-a', ['1']]]),
  { 'X-a': 1 },
  { 'x-a': [Buffer.from('1')], get: 'a header' },
  [['X-A', '1']],
  ['Other', 'x-a', 'X-A', '1'],
])('reads a header from %p', (headers) => {
  expect(headerValues(headers, 'x-a')).toEqual(['1']);
  expect(headerValues(headers, 'x-b')).toEqual([]);
});

it.each([
  ['true', true],
  [' TRUE ', true],
  ['true, true', true],
  [['false', 'true'], true],
  ['false', false],
  ['untrue', false],
  ['', false],
])('reads the flag %p as %p', (value, expected) => {
  expect(hasFlag({ 'Retry-Not-Allowed': value })).toBe(expected);
});

it.each([
  ['2', 2000],
  [' 0 ', 0],
  ['1.5', 1500],
  ['1, 7', 7000],
  [['7', '1'], 7000],
  ['9'.repeat(400), Number.MAX_SAFE_INTEGER],
  ['Sun, 06 Nov 1994 08:49:37 GMT', 7000],
  ['Sunday, 06-Nov-94 08:49:37 GMT', 7000],
  ['Sun Nov  6 08:49:37 1994', 7000],
  ['Sun, 06 Nov 1994 08:49:37 GMT, Sun, 06 Nov 1994 08:49:39 GMT', 9000],
  ['Sun, 06 Nov 1994 08:00:00 GMT', 0],
])("reads Retry-After, by the server's clock (%#)", (value, expected) => {
  expect(waitOf({ 'retry-after': value, date })).toBe(expected);
});

it('measures a date on our clock when the server gives none', () => {
  const dueAt = Date.UTC(2999, 0);
  const most = dueAt - Date.now();
  const wait = waitOf({ 'retry-after': new Date(dueAt).toUTCString() });
  expect(wait).toBeLessThanOrEqual(most);
  expect(wait).toBeGreaterThanOrEqual(dueAt - Date.now());
});

it.each(['', '-5', 'soon 1', '1e3', '0x10', 'Infinity', '٣', 'Sun, 99 Nov 1994 08:49:37 GMT'])(
  'ignores the malformed wait %p',
  (value) => expect(waitOf({ 'retry-after': value, 'retry-after-ms': value })).toBeUndefined(),
);

it('prefers milliseconds to seconds', () => {
  expect(waitOf({ 'retry-after': '1', 'retry-after-ms': '250' })).toBe(250);
  expect(waitOf({ 'retry-after': '1', 'retry-after-ms': 'x' })).toBe(1000);
  expect(waitOf({ 'grpc-retry-pushback-ms': '30' })).toBe(30);
});

it.each([
  [{ 'x-should-retry': 'false' }, true],
  [{ 'Stripe-Should-Retry': 'False' }, true],
  [{ 'grpc-retry-pushback-ms': '-1' }, true],
  [{ 'x-should-retry': 'true' }, false],
  [{ 'grpc-retry-pushback-ms': '-x' }, true],
  [{ 'grpc-retry-pushback-ms': '0' }, false],
])('reads %p as a veto: %p', (headers, expected) => {
  expect(readResponseSignals(500, headers).vetoed).toBe(expected);
});

it.each([
  [400, {}, true],
  [503, { 'retry-after': '0' }, true],
  [503, {}, false],
  [500, { 'retry-after': '1' }, false],
  [429, { 'retry-not-allowed': 'true' }, false],
  [undefined, {}, false],
])('takes %p with %p as turned away: %p', (status, headers, expected) => {
  expect(wasTurnedAway(readResponseSignals(status, headers))).toBe(expected);
});
