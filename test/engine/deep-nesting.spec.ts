import { Injectable, Logger } from '@nestjs/common';
import {
  DeadlineExceededError,
  Retryable,
  RetryContext,
  type RetryableOptions,
} from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, failing, type Work } from '../support/entry-points.js';
import { advance, never, settle, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();
Logger.overrideLogger(false);

const DEPTH = 50_000;

async function pager(options: RetryableOptions) {
  @Injectable()
  class Pager {
    @Retryable({ backoff: 10, ...options })
    async page(left: number, last: Work): Promise<unknown> {
      await Promise.resolve();
      return left === 1 ? last() : this.page(left - 1, last);
    }
  }
  const { app, retry, metrics } = await boot({ providers: [Pager] });
  return { pager: app.get(Pager), retry, counts: () => metrics.get('Pager.page') };
}

describe('a method that pages by calling itself, 50,000 deep', () => {
  it('fails with its deadline', async () => {
    const { pager: subject, counts } = await pager({ totalTimeout: 100 });
    const settled = await settle(subject.page(DEPTH, never));
    expect(settled).toEqual({ error: expect.any(DeadlineExceededError), at: 100 });
    expect(counts()).toMatchObject({ inFlight: 0, stopped: { deadline: DEPTH } });
  });

  it('is cancelled down to its last page', async () => {
    const { pager: subject, retry, counts } = await pager({});
    const user = new AbortController();
    let last!: AbortSignal;
    const hang = () => ((last = RetryContext.current()!.signal), never());
    const settled = watch(retry.execute(() => subject.page(DEPTH, hang), { signal: user.signal }));
    await advance(1);
    user.abort('enough');
    await advance(0);
    expect([settled.error, last.reason]).toEqual(['enough', 'enough']);
    expect(counts()).toMatchObject({ inFlight: 0, stopped: { cancelled: DEPTH } });
  });

  it('retries only its last page after a reset', async () => {
    const { pager: subject, counts } = await pager({ attemptTimeout: '1m' });
    const reset = Object.assign(new Error(), { code: 'ECONNRESET' });
    expect((await settle(subject.page(DEPTH, failing(reset)))).value).toBe('ok');
    expect(counts()).toMatchObject({ attempts: DEPTH + 1, successes: DEPTH });
  });

  it('gives up at every page once the last has spent its attempts', async () => {
    const { pager: subject, counts } = await pager({});
    const work = broken();
    expect((await settle(subject.page(DEPTH, work))).error).toBe(work.error);
    expect(counts()).toMatchObject({
      attempts: DEPTH + 2,
      stopped: { retryNotAllowed: DEPTH - 1 },
    });
  });
});
