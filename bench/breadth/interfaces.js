import { lastValueFrom, Observable, of } from 'rxjs';
import { decorated, library, startApp } from '../calls/app.js';
import { startAppWith } from './app.js';

const { Retryable, RetryService } = library;

async function method(options, body, returnType) {
  const Subject = decorated(Retryable(options), body, returnType);
  const instance = (await startApp([Subject])).get(Subject);
  return (work) => instance.run(work);
}

const promised = {
  now: async (value) => value,
  later: (start) => new Promise(start),
  settle: (result) => result,
};

/**
 * `open(options)` gives a function that runs `work` under a policy. `now` and `later` make a result
 * of the kind that `work` must return, and `settle` makes a promise of one.
 */
export const INTERFACES = {
  decorator: { ...promised, open: (options) => method(options, async (work) => work()) },
  Observable: {
    open: (options) => method(options, (work) => work(), Observable),
    now: (value) => of(value),
    later: (start) =>
      new Observable((subscriber) => {
        const emit = (value) => {
          subscriber.next(value);
          subscriber.complete();
        };
        start(emit, (error) => subscriber.error(error));
      }),
    settle: lastValueFrom,
  },
  execute: {
    ...promised,
    async open(options) {
      const service = (await startAppWith({ policies: { bench: options } })).get(RetryService);
      return (work) => service.execute(work, 'bench');
    },
  },
};
