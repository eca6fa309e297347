import { ServiceUnavailableException } from '@nestjs/common';
import { createRequire } from 'node:module';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import type { RetryOptions } from 'nestjs-retryable';
import imported from 'nodemailer';
import { closeAll, closeLater, listen } from '../classify/loopback.js';
import { answering, outcomeOf } from '../classify/outcome.js';
import { boot } from '../support/apps.js';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { startMailServer } from './mail-server.js';

const required = createRequire(import.meta.url)('nodemailer');

afterEach(closeAll);

const MESSAGE = { from: 'shop@example.test', to: 'buyer@example.test', text: 'Paid' };
const outage = () => Promise.reject(new ServiceUnavailableException());
const attemptsOf = async (work: () => unknown, options?: RetryOptions) =>
  (await outcomeOf(work, options)).attempts;

describe.each([
  ['the ESM build', imported, {}],
  ['the CommonJS build', required, {}],
  ['a pool', imported, { pool: true, maxConnections: 2, maxRequeues: 0 }],
])('with %s', (_, nodemailer, settings) => {
  function mailerAt(port: number) {
    const mailer = nodemailer.createTransport({ host: '127.0.0.1', port, ...settings });
    closeLater(() => mailer.close());
    return mailer;
  }

  it('sends a message once when a failure follows, by promise or by callback', async () => {
    const { port, received } = await startMailServer();
    const mailer = mailerAt(port);
    const byCallback = promisify((done: any) => mailer.sendMail(MESSAGE, done));
    expect(await attemptsOf(() => mailer.sendMail(MESSAGE).then(outage))).toBe(1);
    expect(await attemptsOf(() => byCallback().then(outage))).toBe(1);
    expect(received).toHaveLength(2);
  });

  it('retries a connection that is closed before the greeting', async () => {
    const mailer = mailerAt(await listen(net.createServer((socket) => socket.end())));
    expect(await attemptsOf(() => mailer.sendMail(MESSAGE))).toBe(3);
  });

  it('retries a connection that is lost before the message, and not after it', async () => {
    const { port, received } = await startMailServer();
    const proxy = await startFaultyProxy({ url: '', port });
    closeLater(() => proxy.close());
    const mailer = mailerAt(proxy.port);
    proxy.next(/RCPT TO/, 'dropRequest');
    proxy.next(/\r\n\.\r\n$/, 'dropReply');
    expect(await attemptsOf(() => mailer.sendMail(MESSAGE))).toBe(2);
    expect(received).toHaveLength(1);
  });

  it('retries a message that the server has refused', async () => {
    const mailer = mailerAt((await startMailServer(451)).port);
    expect(await attemptsOf(() => mailer.sendMail(MESSAGE))).toBe(3);
  });

  it('keeps calls that run side by side apart', async () => {
    const { port, received } = await startMailServer();
    const mailer = mailerAt(port);
    const { retry } = await boot({}, { defaults: { budget: false, backoff: 1 } });
    const attempts = Array<number>(20).fill(0);
    const send = (n: number) =>
      new Promise((done) => mailer.sendMail({ ...MESSAGE, to: `${n}@example.test` }, done));
    const work = (n: number) => (++attempts[n] > n % 2 ? send(n) : sleep(20)).then(outage);
    await Promise.allSettled(attempts.map((_, n) => retry.execute(() => work(n))));
    expect(attempts).toEqual(attempts.map((_, n) => 1 + (n % 2)));
    expect([received.length, new Set(received).size]).toEqual([20, 20]);
  });

  it('refuses the message of an attempt that another has taken over from', async () => {
    const { port, received } = await startMailServer();
    const mailer = mailerAt(port);
    const { retry } = await boot();
    const runs: Promise<unknown>[] = [];
    let wake!: () => void;
    const stalled = new Promise<void>((resolve) => (wake = resolve));
    const work = () =>
      runs[runs.push(runs[0] ? sleep(1) : stalled.then(() => mailer.sendMail(MESSAGE))) - 1];
    await retry.execute(work, { attemptTimeout: 100, backoff: 1 });
    wake();
    await expect(runs[0]).rejects.toMatchObject({ name: 'AttemptTimeoutError' });
    expect(received).toEqual([]);
  });
});

it.each(['jsonTransport', 'streamTransport'])('%s sends nothing', async (option) => {
  const mailer = required.createTransport({ [option]: true });
  expect(await attemptsOf(() => mailer.sendMail(MESSAGE).then(outage))).toBe(3);
});

describe('a transport that is a plugin', () => {
  const plugin = (deliver: () => Promise<unknown>) =>
    required.createTransport({
      name: 'Plugin',
      send: (_: unknown, done: any) => void deliver().then((info) => done(null, info), done),
    });

  it('is a write, whether it succeeds or fails', async () => {
    expect(
      await attemptsOf(() =>
        plugin(async () => ({}))
          .sendMail(MESSAGE)
          .then(outage),
      ),
    ).toBe(1);
    expect(await attemptsOf(() => plugin(outage).sendMail(MESSAGE))).toBe(1);
  });

  it.each([
    [429, 3],
    [500, 1],
    [200, 1],
  ])('goes by its HTTP request, which gets %i', async (status, attempts) => {
    const url = await answering(status);
    const mailer = plugin(async () => {
      if (!(await fetch(url, { method: 'POST' })).ok) throw new Error('Not sent');
      return {};
    });
    expect(await attemptsOf(() => mailer.sendMail(MESSAGE).then(outage))).toBe(attempts);
  });
});
