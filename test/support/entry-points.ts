import { Injectable } from '@nestjs/common';
import { Retryable, type RetryableOptions, type RetryModuleOptions } from 'nestjs-retryable';
import { defer, lastValueFrom, Observable } from 'rxjs';
import { boot } from './apps.js';

export type Work = () => unknown;

/** The name in metrics of the call that `start` gives, through every entry point. */
export const NAME = 'Subject.run';

type Started = Awaited<ReturnType<typeof boot>> & { call: (work: Work) => Promise<any> };

export interface EntryPoint {
  entry: string;
  /** Starts an app in which `call(work)` runs `work` under `options`. */
  start: (options?: RetryableOptions, root?: RetryModuleOptions) => Promise<Started>;
}

/** For `describe.each(entryPoints)('$entry', ({ start }) => ...)`. */
export const entryPoints: EntryPoint[] = [
  {
    entry: 'Promise',
    async start(options, root) {
      @Injectable()
      class Subject {
        @Retryable(options)
        async run(work: Work) {
          return work();
        }
      }
      const booted = await boot({ providers: [Subject] }, root);
      return { ...booted, call: (work) => booted.app.get(Subject).run(work) };
    },
  },
  {
    entry: 'Observable',
    async start(options, root) {
      @Injectable()
      class Subject {
        @Retryable(options)
        run(work: Work): Observable<unknown> {
          return defer(async () => work());
        }
      }
      const booted = await boot({ providers: [Subject] }, root);
      return { ...booted, call: (work) => lastValueFrom(booted.app.get(Subject).run(work)) };
    },
  },
  {
    entry: 'async iterable',
    async start(options, root) {
      @Injectable()
      class Subject {
        @Retryable(options)
        async *run(work: Work) {
          yield work();
        }
      }
      const booted = await boot({ providers: [Subject] }, root);
      const call = async (work: Work) => (await booted.app.get(Subject).run(work).next()).value;
      return { ...booted, call };
    },
  },
  {
    entry: 'execute',
    async start(options, root) {
      const booted = await boot({}, root);
      return { ...booted, call: (work) => booted.retry.execute(work, { ...options, name: NAME }) };
    },
  },
];

/** Work that throws each of `errors` in turn and then answers `'ok'`. Notes when it was called. */
export function failing(...errors: unknown[]) {
  const times: number[] = [];
  const work = () => {
    if (times.push(performance.now()) <= errors.length) throw errors[times.length - 1];
    return 'ok';
  };
  return Object.assign(work, { times });
}

/** Work that always throws. Notes when it was called. */
export function broken(error: unknown = new Error('down')) {
  const times: number[] = [];
  const work = () => {
    times.push(performance.now());
    throw error;
  };
  return Object.assign(work, { times, error });
}

/** The error of an HTTP client whose request was answered with `status`. */
export function httpError(status: number, headers: Record<string, string> = {}) {
  return Object.assign(new Error(`HTTP ${status}`), { response: { status, headers } });
}
