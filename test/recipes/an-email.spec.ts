import { RetryTester, RetryTestingModule } from 'nestjs-retryable/testing';
import { closeAll, closeLater } from '../classify/loopback.js';
import { boot } from '../support/apps.js';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { startMailServer } from '../writes/mail-server.js';
import { Mailer } from './an-email.js';

afterEach(closeAll);

async function start(responseCode?: number) {
  const { port, received } = await startMailServer(responseCode);
  const proxy = await startFaultyProxy({ url: `smtp://127.0.0.1:${port}`, port });
  closeLater(() => proxy.close());
  process.env.SMTP_URL = proxy.url;
  const { app, metrics } = await boot({ imports: [RetryTestingModule], providers: [Mailer] });
  return {
    proxy,
    received,
    send: () => app.get(Mailer).send('ann@example.test', 'Your receipt', 'Paid'),
    attempts: () => app.get(RetryTester).attempts('Mailer.send'),
    stopped: () => metrics.get('Mailer.send').stopped,
  };
}

it('delivers once after connections that are lost before the message', async () => {
  const { proxy, received, send, attempts } = await start();
  proxy.next(/EHLO/, 'dropRequest');
  proxy.next(/RCPT TO/, 'dropReply');
  await send();
  expect(attempts()).toBe(3);
  expect(received).toEqual(['ann@example.test']);
});

it('rejects, and sends no second copy, when the reply to the message is lost', async () => {
  const { proxy, received, send, stopped } = await start();
  proxy.next(/\r\n\.\r\n$/, 'dropReply');
  await expect(send()).rejects.toMatchObject({ code: 'ECONNECTION' });
  expect(received).toHaveLength(1);
  expect(stopped()).toMatchObject({ unsafeWrite: 1 });
});

it.each([
  [451, 4],
  [550, 1],
])('meets a %i with %i attempts', async (responseCode, expected) => {
  const { send, attempts } = await start(responseCode);
  await expect(send()).rejects.toMatchObject({ responseCode });
  expect(attempts()).toBe(expected);
});
