import { createRequire } from 'node:module';
import { ForbiddenException } from '@nestjs/common';
import { DelayedError, UnrecoverableError, WaitingChildrenError, Worker } from 'bullmq';
import { z } from 'zod';
import * as mini from 'zod/mini';
import { startApp, type QueueServer } from '../deferred/queue-app.js';
import { startPglite } from '../support/pglite-server.js';
import { closeAll } from './loopback.js';
import { answering, outcomeOf, PERMANENT } from './outcome.js';

const require = createRequire(import.meta.url);
const mongoose = require('mongoose');
const Ajv = require('ajv');

afterEach(closeAll);

class NoSuchOrder extends UnrecoverableError {}

const Order = mongoose.model('Order', new mongoose.Schema({ cents: { type: Number, min: 1 } }));

it.each<[string, () => unknown]>([
  ['Zod', () => z.string().parse(1)],
  ['Zod Mini', () => mini.string().parse(1)],
  ["Mongoose's validation", () => new Order({ cents: 0 }).validate()],
  ["Mongoose's cast", () => Order.findById('no id')],
  [
    "Mongoose's orFail",
    () => Promise.reject(new mongoose.Error.DocumentNotFoundError({}, 'Order')),
  ],
  [
    "Ajv, which Fastify's schemas use",
    () => new Ajv().compile({ $async: true, type: 'string' })(1),
  ],
  ['UnrecoverableError', () => Promise.reject(new UnrecoverableError('No such order'))],
  ['a subclass of it', () => Promise.reject(new NoSuchOrder('7'))],
  ['DelayedError', () => Promise.reject(new DelayedError())],
  ['WaitingChildrenError', () => Promise.reject(new WaitingChildrenError())],
  ["BullMQ's RateLimitError", () => Promise.reject(Worker.RateLimitError())],
])('runs once: %s', async (_, work) => {
  expect(await outcomeOf(work)).toMatchObject(PERMANENT);
});

it.each([
  [503, 3],
  [200, 1],
])('when Zod rejects the body of a %i, makes %i attempts', async (status, attempts) => {
  const url = await answering(status);
  const read = async () => z.object({ cents: z.number() }).parse(await (await fetch(url)).json());
  expect(await outcomeOf(read)).toMatchObject({ attempts });
});

it.each([
  { name: 'ValidationError' },
  { name: 'CastError' },
  { name: 'DocumentNotFoundError' },
  { name: 'RequestAbortedError' },
  { name: 'ConnectionError', message: 'The certificate service is down' },
  { message: 'Request was aborted.' },
  { message: 'validation failed' },
  { code: 'ETIMEDOUT', command: 'git fetch' },
])("retries an app's own error that looks like a library's: %j", async (fields) => {
  const error = Object.assign(new Error('Not yet'), fields);
  expect((await outcomeOf(() => Promise.reject(error))).attempts).toBe(3);
});

it("goes by the status of an app's own exception that has the name of one of AWS's", async () => {
  class LimitExceededException extends ForbiddenException {}
  const outcome = await outcomeOf(() => Promise.reject(new LimitExceededException()));
  expect(outcome).toMatchObject(PERMANENT);
});

describe('a @Deferred job', () => {
  let server: QueueServer;
  beforeAll(async () => {
    server = { ...(await startPglite()), options: { pollInterval: 25 } };
  }, 120_000);
  afterAll(() => server.stop());

  it.each([UnrecoverableError, DelayedError])('runs once if it throws %p', async (Thrown) => {
    const work = () => Promise.reject(new Thrown());
    const { orders, runs, deadLetter } = await startApp(server, { work });
    await orders.notify();
    expect(await deadLetter()).toMatchObject({ reason: 'notRetryable', attempts: 1 });
    expect(runs).toHaveLength(1);
  });
});
