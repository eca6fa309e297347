import net from 'node:net';
import nodemailer from 'nodemailer';
import { SMTPServer, type SMTPServerOptions } from 'smtp-server';
import { freePort } from '../support/free-port.js';
import { closeAll, closeLater, listen } from './loopback.js';
import { outcomeOf, PERMANENT, RETRIED, UNSAFE } from './outcome.js';

afterEach(closeAll);

function send(port: number, options: object = {}, to = 'buyer@example.test') {
  const transport = nodemailer.createTransport({ host: '127.0.0.1', port, ...options });
  closeLater(() => transport.close());
  return outcomeOf(() => transport.sendMail({ from: 'shop@example.test', to, text: 'Paid' }));
}

function smtp(options: SMTPServerOptions = {}) {
  const { server } = new SMTPServer({
    authOptional: true,
    allowInsecureAuth: true,
    disabledCommands: ['STARTTLS'],
    disableReverseLookup: true,
    ...options,
  }).on('error', () => {});
  return listen(server);
}

const reply = (responseCode: number) => Object.assign(new Error('No'), { responseCode });

it.each([
  [451, RETRIED],
  [421, RETRIED],
  [550, PERMANENT],
  [554, PERMANENT],
])('goes by the first digit of the reply %i, at any step', async (code, expected) => {
  const steps: SMTPServerOptions[] = [
    { onConnect: (_, done) => done(reply(code)) },
    { onRcptTo: (_, __, done) => done(reply(code)) },
    { onData: (message, _, done) => message.resume().on('end', () => done(reply(code))) },
  ];
  for (const step of steps) {
    const outcome = await send(await smtp(step));
    expect(outcome).toMatchObject({ ...expected, error: { responseCode: code } });
  }
});

it.each([
  [535, PERMANENT],
  [454, RETRIED],
])('does the same for a login that gets %i', async (code, expected) => {
  const port = await smtp({ onAuth: (_, __, done) => done(reply(code)) });
  expect(await send(port, { auth: { user: 'shop', pass: 'dummy' } })).toMatchObject(expected);
});

it('takes a message with no recipient as permanent', async () => {
  expect(await send(await smtp(), {}, '')).toMatchObject(PERMANENT);
});

it('retries a server that is down, or that never greets', async () => {
  expect(await send(await freePort())).toMatchObject(RETRIED);
  const silent = await listen(net.createServer());
  expect(await send(silent, { greetingTimeout: 20 })).toMatchObject(RETRIED);
});

it('retries a connection that is closed in the TLS handshake', async () => {
  const port = await listen(net.createServer((socket) => socket.once('data', () => socket.end())));
  expect(await send(port, { secure: true })).toMatchObject(RETRIED);
});

it('does not send a message again when the reply to it is lost', async () => {
  let received = 0;
  const port = await smtp({ onData: (message) => message.resume().on('end', () => received++) });
  expect(await send(port, { socketTimeout: 1000 })).toMatchObject(UNSAFE);
  expect(received).toBe(1);
});
