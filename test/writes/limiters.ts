import Bottleneck from 'bottleneck';
import DataLoader from 'dataloader';
import pLimit from 'p-limit3';
import PQueue from 'p-queue';
import pQueue6 from 'p-queue6';

export type Limit = <T>(task: () => Promise<T>) => Promise<T>;

/** Each runs a queued task in the async context of some other caller. */
export const limiters: Record<string, (concurrency: number) => Limit> = {
  'p-limit 3': (concurrency) => pLimit(concurrency),
  'p-queue 6': (concurrency) => {
    const queue = new pQueue6.default({ concurrency });
    return (task) => queue.add(task);
  },
  'p-queue 9': (concurrency) => {
    const queue = new PQueue({ concurrency });
    return (task) => queue.add(task);
  },
  Bottleneck: (maxConcurrent) => {
    const limiter = new Bottleneck({ maxConcurrent });
    return (task) => limiter.schedule(task);
  },
  DataLoader: () => {
    const runAll = (tasks) => Promise.all(tasks.map((task) => task().catch((error) => error)));
    const loader = new DataLoader<any, any>(runAll, { cache: false });
    return (task) => loader.load(task);
  },
};
