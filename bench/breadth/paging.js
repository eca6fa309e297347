import { decorated, library, startApp } from '../calls/app.js';
import { bySize, expectEqual, perCall } from './timing.js';

const sizes = [500, 5000, 50_000];
const hang = () => new Promise(() => {});

/** `run` is given the function that pages down to some last work, and gives what that comes to. */
function paged(run, expected) {
  return async () => {
    const Pager = decorated(library.Retryable({ backoff: 0 }), async function (left, last) {
      await Promise.resolve();
      return left === 1 ? last() : this.run(left - 1, last);
    });
    const app = await startApp([Pager]);
    const [pager, retry] = [app.get(Pager), app.get(library.RetryService)];
    return bySize(sizes, (depth) =>
      perCall(sizes.at(-1), depth, async () => {
        const outcome = run((last) => pager.run(depth, last), retry, depth);
        expectEqual(await outcome.catch(({ name }) => name), expected);
      }),
    );
  };
}

export const paging = {
  title: 'A method that pages by calling itself: ns per call, by depth',
  sizes,
  usual: 500,
  rows: {
    'the last page is retried': paged(
      (page) =>
        page(() => (library.RetryContext.current().attempt > 1 ? 'ok' : Promise.reject('down'))),
      'ok',
    ),
    'the last page gives up': paged((page) => page(() => Promise.reject(new Error())), 'Error'),
    'it is cancelled': paged((page, retry) => {
      const user = new AbortController();
      return retry.execute(() => page(() => (user.abort(), hang())), { signal: user.signal });
    }, 'AbortError'),
    // Long enough to reach the last page. The wait takes no processor time.
    'it times out': paged(
      (page, retry, depth) => retry.execute(() => page(hang), { totalTimeout: 5 + depth / 100 }),
      'DeadlineExceededError',
    ),
  },
};
