import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RetryService } from 'nestjs-retryable';
import nodemailer from 'nodemailer';
import { start } from './app.mjs';

void test('a message is sent once when a failure follows it', async (t) => {
  let sent = 0;
  const mailer = nodemailer.createTransport({
    name: 'Count',
    send: (_, done) => done(null, { n: ++sent }),
  });
  const call = async () => {
    await mailer.sendMail({ from: 'shop@example.test', to: 'buyer@example.test', text: 'Paid' });
    throw new Error('down');
  };
  const retry = (await start(t)).get(RetryService);
  await assert.rejects(retry.execute(call, { backoff: 1 }), /down/);
  assert.equal(sent, 1);
});
