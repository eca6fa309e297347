import { AsyncLocalStorage } from 'node:async_hooks';
import { Retryable, RetryContext } from 'nestjs-retryable';
import { lastValueFrom, map, of, Subject, timer, type Observable } from 'rxjs';
import { boot } from '../support/apps.js';
import { settle, useFakeTime } from '../support/fake-time.js';

useFakeTime();

class Feed {
  @Retryable({ backoff: 0 })
  read(source: () => Observable<unknown>): Observable<unknown> {
    return source();
  }
  @Retryable({ detached: true })
  readDetached(): Observable<unknown> {
    return timer(10);
  }
}

describe('an Observable method', () => {
  it("is retried in its subscriber's context, whoever made it fail", async () => {
    const feed = (await boot({ providers: [Feed] })).app.get(Feed);
    const tenant = new AsyncLocalStorage<string>();
    const shared = new Subject();
    const source = () => (RetryContext.current()!.attempt === 1 ? shared : of(tenant.getStore()));
    const result = tenant.run('subscriber', () => lastValueFrom(feed.read(source)));
    tenant.run('stranger', () => shared.error('down'));
    expect((await settle(result)).value).toBe('subscriber');
  });

  it('leaves its subscriber the deadline when it is detached', async () => {
    const { app, retry } = await boot({ providers: [Feed] });
    const remaining = map(() => RetryContext.current()?.remainingMs);
    const work = () => lastValueFrom(app.get(Feed).readDetached().pipe(remaining));
    expect((await settle(retry.execute(work, { totalTimeout: 100 }))).value).toBe(90);
  });
});
