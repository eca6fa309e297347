import fc from 'fast-check';
import { RetryConfigError, type PropagationOptions } from 'nestjs-retryable';
import { readPropagation } from '../../lib/wire/options.js';
import { readCallerLimits } from '../../lib/wire/request-headers.js';
import { accepts, sendsTo } from '../../lib/wire/trust.js';
import { Setting } from '../../lib/settings/setting.js';

const settings = (options: PropagationOptions = {}) =>
  readPropagation(options, new Setting('forRoot'));
const defaults = settings();
const words = (text: string) => text.trim().split(/\s+/);
const seeded = { seed: 20, numRuns: 300 };
const anyText = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.stringMatching(/^[-\d.,e HMSm:[\]]{0,20}$/),
);
const octet = fc.nat(255);
const privateAddress = fc.tuple(octet, octet, octet).map((rest) => `10.${rest.join('.')}`);
const publicAddress = fc.tuple(octet, octet, octet).map((rest) => `8.${rest.join('.')}`);

describe('sendTo', () => {
  it.each(
    words(`
      localhost 127.0.0.1:80 10.1.2.3 172.16.0.1 192.168.0.1 100.64.0.1 ::1 [fd00::1]:80
      [::ffff:10.0.0.1] orders ORDERS:50051 my_service orders.default.svc a.svc.cluster.local.
      db.internal app.localhost https://orders/example.com http://0x7f000001/`),
  )('allows %s by default', (target) => expect(sendsTo(defaults, target)).toBe(true));

  it.each(
    words(`
      example.com 8.8.8.8 172.32.0.1 [2001:4860::1] [::ffff:8.8.8.8] 134744072 0x08080808 ai.
      010.0.0.1 10.0.0.1.example.com local.example.com a.notlocal http://orders@example.com/
      http://example.com/.svc example。com http:// a:b:c`),
  )('refuses %s by default', (target) => expect(sendsTo(defaults, target)).toBe(false));

  it.each<[PropagationOptions['sendTo'], string, string]>([
    [['API.example.com'], 'https://api.example.com./a', 'x.api.example.com'],
    [['*.example.com'], 'a.b.example.com', 'badexample.com'],
    [['orders:80'], 'http://orders/', 'https://orders/'],
    [['https://example.com'], 'https://example.com/a', 'http://example.com/a'],
    [['8.8.0.0/16', '::1'], '8.8.4.4', '10.0.0.1'],
    [[/^eu-/g], 'eu-1.example.com', 'us-1.example.com'],
    ['private, example.com', '10.0.0.1', 'example.org'],
    [({ href }) => href === 'http://example.com/', 'http://me@example.com/in', 'orders'],
  ])('%p allows %s, and not %s', (sendTo, allowed, refused) => {
    const rule = settings({ sendTo });
    const answers = [allowed, allowed, refused].map((target) => sendsTo(rule, target));
    expect(answers).toEqual([true, true, false]);
  });

  it('never allows a name under a public domain, nor throws', () => {
    fc.assert(
      fc.property(fc.domain(), anyText, (name, text) => {
        expect(sendsTo(defaults, `${name}.com`)).toBe(false);
        expect(sendsTo(defaults, `http://example.com/${text}`)).toBe(false);
        expect(typeof sendsTo(defaults, text)).toBe('boolean');
      }),
      seeded,
    );
  });
});

describe('acceptFrom', () => {
  it.each<[string | undefined, object, boolean]>([
    ['::ffff:10.0.0.1', {}, true],
    ['127.0.0.1:5000', {}, true],
    [undefined, {}, true],
    ['8.8.8.8', {}, false],
    ['8.8.8.8', { 'x-forwarded-for': '10.0.0.1' }, false],
    ['unknown', {}, false],
    [undefined, { 'x-real-ip': '8.8.8.8' }, false],
    ['::1', { 'x-forwarded-for': '10.0.0.1, [fd00::1]:80' }, true],
    ['::1', { 'X-Forwarded-For': 'unknown' }, false],
    ['::1', { 'x-forwarded-for': '' }, false],
    ['::1', { 'cf-connecting-ip': '8.8.8.8' }, false],
    ['::1', { forwarded: 'For="[fd00::1]:80";proto=https, for=10.0.0.1' }, true],
    ['::1', { forwarded: 'for=10.0.0.1;for=8.8.8.8' }, false],
    ['::1', { forwarded: 'for=_hidden' }, false],
    ['::1', { forwarded: 'for=10.0.0.1;x=", for=8.8.8.8' }, false],
    ['::1', { 'x-forwarded-for': [...Array(100).fill('10.0.0.1'), '8.8.8.8'] }, false],
  ])('for %s with %j is %s by default', (peer, headers, expected) => {
    expect(accepts(defaults, peer, headers)).toBe(expected);
  });

  it('refuses a public client, whatever it writes before the address that the proxy adds', () => {
    const written = fc.array(fc.oneof(privateAddress, anyText), { maxLength: 50, size: 'max' });
    fc.assert(
      fc.property(written, written, publicAddress, (before, after, client) => {
        const hops = [...before, client, ...after];
        const forwarded = hops.map((hop) => `for=${hop}`).join(', ');
        expect(accepts(defaults, '10.0.0.1', { 'x-forwarded-for': hops.join(', ') })).toBe(false);
        expect(accepts(defaults, '10.0.0.1', { forwarded })).toBe(false);
      }),
      seeded,
    );
  });

  it.each<[PropagationOptions['acceptFrom'], boolean]>([
    ['TRUE', true],
    [false, false],
    [(address, headers) => address === '8.8.8.8' && headers.token === 't', true],
    [() => JSON.parse('{'), false],
    [(() => Promise.reject(new Error('async'))) as any, false],
  ])('%p answers %s', (acceptFrom, expected) => {
    expect(accepts(settings({ acceptFrom }), '8.8.8.8', { token: 't' })).toBe(expected);
  });
});

describe("a caller's headers", () => {
  it.each<[unknown, number]>([
    [{ 'retry-deadline-ms': '250' }, 250],
    [{ 'Retry-Deadline-Ms': 0 }, 0],
    [{ 'retry-deadline-ms': '900, x, 250' }, 250],
    [{ 'retry-deadline-ms': ['900', '250'] }, 250],
    [new Headers({ 'grpc-timeout': '2S' }), 2000],
    [{ 'grpc-timeout': '1500u' }, 1],
    [{ 'grpc-timeout': '1M', 'x-envoy-expected-rq-timeout-ms': '15000' }, 15_000],
    [{ 'x-envoy-expected-rq-timeout-ms': '0' }, Infinity],
    [{ 'grpc-timeout': '123456789S' }, Infinity],
    [undefined, Infinity],
  ])('%j allow %d ms', (headers, callerMs) => {
    expect(readCallerLimits(headers)).toEqual({ held: false, callerMs });
  });

  it.each(['', '-5', '1.5', '1e3', '0x10', '٣', 'NaN', '9'.repeat(400)])('ignore %p', (value) => {
    expect(readCallerLimits({ 'retry-deadline-ms': value }).callerMs).toBe(Infinity);
  });

  it('hold only for true', () => {
    const held = (value: string) => readCallerLimits({ 'retry-not-allowed': value }).held;
    expect(['true', 'TRUE', 'true, true', 'false', '', 'untrue'].filter(held)).toHaveLength(3);
  });

  it.each(words('retry-deadline-ms grpc-timeout x-envoy-expected-rq-timeout-ms retry-not-allowed'))(
    'never lengthen a deadline, whatever %s holds',
    (name) => {
      const values = fc.oneof(anyText, fc.array(anyText), fc.anything());
      const other =
        name === 'grpc-timeout' ? { 'retry-deadline-ms': '500' } : { 'grpc-timeout': '500m' };
      fc.assert(
        fc.property(values, (value) => {
          const { callerMs } = readCallerLimits({ ...other, [name]: value });
          expect(Number.isInteger(callerMs) && callerMs >= 0 && callerMs <= 500).toBe(true);
        }),
        seeded,
      );
    },
  );
});

describe('the options', () => {
  it.each<[object, RegExp]>([
    [{ sendto: [] }, /sendto .* Did you mean 'sendTo'/],
    [{ sendTo: ['orders', 'a b'] }, /sendTo\[1\] is 'a b'\. Use a host/],
    [{ sendTo: 'https://example.com/path' }, /Use a host/],
    [{ sendTo: null }, /Use a host/],
    [{ acceptFrom: ['10.0.0.0/8'] }, /acceptFrom .* Use true, false or/],
    [{ deadline: 0 }, /deadline is 0/],
    [{ margin: 0.1 }, /margin is 0\.1/],
    [{ margin: '100%' }, /margin is '100%'/],
    [{ mount: 'guard' }, /mount is 'guard'/],
  ])('refuse %j', (options, message) => {
    expect(() => settings(options)).toThrow(RetryConfigError);
    expect(() => settings(options)).toThrow(message);
  });
});
