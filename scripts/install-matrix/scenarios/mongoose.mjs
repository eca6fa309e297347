import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import mongoose from 'mongoose';
import { RetryService } from 'nestjs-retryable';
import { start } from './app.mjs';
import { url } from './given.mjs';

void test('a buffered write is made once, and a transaction that was aborted is retried', async (t) => {
  const retry = (await start(t)).get(RetryService);
  const connection = mongoose.createConnection();
  t.after(() => connection.dropDatabase().finally(() => connection.close()));
  const Order = connection.model('Order', new mongoose.Schema({}));
  const attemptsOf = async (work) => {
    let attempts = 0;
    const fail = () => Promise.reject(new Error('down'));
    const call = () => (attempts++, work(fail).then(fail));
    await assert.rejects(retry.execute(call, { backoff: 1 }), /down/);
    return attempts;
  };

  const buffered = attemptsOf(() => Order.create({}));
  await sleep(20);
  await connection.openUri(url);
  assert.equal(await buffered, 1);
  const aborted = (fail) =>
    connection.transaction((session) => Order.create([{}], { session }).then(fail));
  assert.equal(await attemptsOf(aborted), 3);
  assert.equal(await Order.countDocuments(), 1);
});
