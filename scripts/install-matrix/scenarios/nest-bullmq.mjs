import assert from 'node:assert/strict';
import { test } from 'node:test';
import { BullModule, getQueueToken } from '@nestjs/bullmq';
import { backend } from './given.mjs';
import { assertJobIsRetried } from './job.mjs';

void test("a job fails once and then runs, beside the app's own queue", async (t) => {
  const app = await assertJobIsRetried(t, [
    BullModule.forRoot({ connection: { url: backend.redis } }),
    BullModule.registerQueue({ name: 'own' }),
  ]);
  const own = app.get(getQueueToken('own'));
  assert.equal(await (await own.add('report', {})).getState(), 'waiting');
});
