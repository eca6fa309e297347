import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, type ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RetryContext, RetryMetricsService, RetryModule } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule, DeferredRetryService } from 'nestjs-retryable/deferred';
import type { TestServer } from '../support/server-process.js';

export const EMPTY = { waiting: 0, active: 0, delayed: 0, deadLetters: 0 };

export interface QueueServer extends TestServer {
  /** Module options that this server calls for. */
  options?: object;
}

export const connectionTo = ({ url, options }: QueueServer) => ({
  ...(url.startsWith('redis') ? { redis: url } : { postgres: url }),
  ...options,
});

/** Repeats `check` until it stops throwing. */
export async function eventually<T>(check: () => T | Promise<T>, withinMs = 25_000): Promise<T> {
  for (const end = Date.now() + withinMs; ; await sleep(15)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

const open: (() => Promise<void>)[] = [];

afterEach(async () => {
  await Promise.all(open.splice(0).map((close) => close()));
});

interface Setup extends Pick<ModuleMetadata, 'providers' | 'imports'> {
  /** Options of `@Deferred` on `Orders.notify`. */
  deferred?: any;
  /** What `Orders.notify` does on the worker. */
  work?: (...args: any[]) => unknown;
  retry?: any;
  module?: any;
  /** The queue gets its options only after this. */
  optionsAfter?: Promise<void>;
}

/** Starts an app whose `Orders.notify` records its runs. It is closed when the test ends. */
export async function startApp(server: TestServer, setup: Setup = {}) {
  const { deferred = { backoff: 1 }, work, retry, module, providers = [], imports = [] } = setup;
  const runs: { args: any[]; attempt: number; key: string; at: number }[] = [];

  @Injectable()
  class Orders {
    @Deferred(deferred)
    async notify(...args: unknown[]) {
      const { attempt, idempotencyKey: key } = RetryContext.current()!;
      runs.push({ args, attempt, key, at: Date.now() });
      return (await work?.(...args)) as void;
    }
  }

  const options = { queue: randomUUID(), ...connectionTo(server), ...module };
  const useFactory = () => setup.optionsAfter?.then(() => options) ?? options;
  const logs: string[] = [];
  const record = (line) => void logs.push(String(line));
  const app = await Test.createTestingModule({
    imports: [
      ...imports,
      RetryModule.forRoot(retry),
      DeferredRetryModule.forRootAsync({ useFactory }),
    ],
    providers: [Orders, ...providers],
  })
    .setLogger({ log() {}, warn: record, error: record })
    .compile();
  const metrics = app.get(RetryMetricsService);
  const events: any[] = [];
  metrics.events$.subscribe((event) => events.push(event));
  await app.init();
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  open.push(close);

  const service = app.get(DeferredRetryService);
  const reaches = (counts = {}, withinMs?: number) =>
    eventually(
      async () => expect(await service.counts()).toEqual({ ...EMPTY, ...counts }),
      withinMs,
    );
  return {
    app,
    close,
    queue: options.queue as string,
    orders: app.get(Orders),
    service,
    metrics,
    runs,
    events,
    logs,
    /** Waits until the queue holds these jobs and no others. */
    reaches,
    deadLetter: async () => {
      await reaches({ deadLetters: 1 });
      return (await service.deadLetters())[0];
    },
  };
}

/** A promise that the test settles. */
export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
