import { Registry } from 'prom-client';
import { RetryPrometheusModule } from '../../dist/esm/prometheus/index.js';
import { library, startApp } from '../calls/app.js';
import { startAppWith } from './app.js';
import { bySize, expectEqual, perCall } from './timing.js';

const { Retryable, RetryMetricsService, RetryService } = library;
const METHODS_PER_CLASS = 10;
const KEYS = Array.from({ length: METHODS_PER_CLASS }, (_, n) => `method${n}`);
const LEAST_METHODS = 500;
const sizes = [10, 500, 5000, 50_000];

function classesWith(methods, decorators) {
  return Array.from({ length: methods / METHODS_PER_CLASS }, (_, n) => {
    const type = Object.defineProperty(class {}, 'name', { value: `Client${n}` });
    for (const key of KEYS) {
      const descriptor = { value: async () => {}, writable: true, configurable: true };
      Object.defineProperty(
        type.prototype,
        key,
        Reflect.decorate(decorators(), type.prototype, key, descriptor),
      );
    }
    return type;
  });
}

const boot = (decorators) => () =>
  bySize(sizes, (size) =>
    perCall(LEAST_METHODS, size, async () =>
      (await startApp(classesWith(size, decorators))).close(),
    ),
  );

const retryable = () => [Retryable({ maxAttempts: 4 })];

/** An app of which every method has been called, so that each has its histogram. */
async function usedApp(size) {
  const types = classesWith(size, retryable);
  const registry = new Registry();
  const app = await startAppWith({
    providers: types,
    imports: [RetryPrometheusModule.forRoot({ registry })],
  });
  for (const type of types) for (const key of KEYS) await app.get(type)[key]();
  return { metrics: app.get(RetryMetricsService), service: app.get(RetryService), registry };
}

/** `read` gives the number of methods that it found. */
const reading = (read) => async () => {
  const apps = new Map();
  for (const size of sizes) apps.set(size, await usedApp(size));
  return bySize(sizes, (size) =>
    perCall(LEAST_METHODS, size, async () => expectEqual(await read(apps.get(size)), size)),
  );
};

export const methods = {
  title: `Large apps: ns per method, by the number of methods (${METHODS_PER_CLASS} to a class)`,
  sizes,
  usual: 500,
  rows: {
    'define, boot and close, undecorated': boot(() => []),
    'define, boot and close': boot(retryable),
    'snapshot()': reading(({ metrics }) => Object.keys(metrics.snapshot().methods).length),
    'describe()': reading(({ service }) => service.describe().length),
    'Prometheus scrape': reading(
      async ({ registry }) => (await registry.metrics()).match(/_seconds_count\{/g).length,
    ),
  },
};
