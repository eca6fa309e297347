import { lastValueFrom, of, throwError } from 'rxjs';
import { decorated, library, startApp } from '../calls/app.js';
import { check, printTable } from '../report.js';
import { kilobytes, liveBytes } from './heap.js';

const ATTEMPTS = 1_000_000;
const WARM_UP_ATTEMPTS = 100_000;
/** About a byte an attempt. */
const MOST_GROWTH = 1024 * 1024;
/** Counted in attempts, as milliseconds would depend on what else the machine is doing. */
const MOST_ATTEMPTS_PER_TICK = 10_000;

const { Backoff, Retryable, RetryService } = library;
const POLICY = { maxAttempts: Infinity, budget: false, backoff: Backoff.immediate() };

const ofPromise = decorated(Retryable(POLICY), async (attempt) => attempt());
const ofObservable = decorated(Retryable(POLICY), (attempt) => {
  try {
    return of(attempt());
  } catch (error) {
    return throwError(() => error);
  }
});

const FORMS = {
  Promise: (app, attempt) => app.get(ofPromise).run(attempt),
  Observable: (app, attempt) => lastValueFrom(app.get(ofObservable).run(attempt)),
  execute: (app, attempt) => app.get(RetryService).execute(attempt, POLICY),
};

async function outlast(call) {
  let [attempts, attemptsAtTick, longestGap, before, after] = [0, 0, 0];
  const tick = () => {
    longestGap = Math.max(longestGap, attempts - attemptsAtTick);
    attemptsAtTick = attempts;
  };
  const timer = setInterval(tick, 1);
  // The heap is read inside the call, since its end would free what it had piled up.
  await call(() => {
    if (++attempts === WARM_UP_ATTEMPTS) before = liveBytes();
    if (attempts < ATTEMPTS) throw { code: 'ECONNRESET' };
    after = liveBytes();
  }).finally(() => clearInterval(timer));
  tick();
  return { growth: after - before, longestGap };
}

export async function endless() {
  const app = await startApp([ofPromise, ofObservable]);
  const rows = [];
  for (const [form, call] of Object.entries(FORMS)) {
    const { growth, longestGap } = await outlast((attempt) => call(app, attempt));
    check(growth <= MOST_GROWTH, `an endless call (${form}) holds constant memory`);
    check(longestGap <= MOST_ATTEMPTS_PER_TICK, `an endless call (${form}) lets timers run`);
    rows.push([form, kilobytes(growth), longestGap]);
  }
  await app.close();
  printTable(
    `One call of ${ATTEMPTS.toLocaleString('en')} attempts with no wait`,
    [
      'Form',
      `Heap growth (at most ${kilobytes(MOST_GROWTH)})`,
      `Attempts between ticks of a 1 ms timer (at most ${MOST_ATTEMPTS_PER_TICK.toLocaleString('en')})`,
    ],
    rows,
  );
}
