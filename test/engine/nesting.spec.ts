import { jest } from '@jest/globals';
import fc from 'fast-check';
import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import {
  AttemptTimeoutError,
  DeadlineExceededError,
  RetryContext,
  type ExecuteOptions,
} from 'nestjs-retryable';
import { boot } from '../support/apps.js';
import { broken, entryPoints, failing, httpError, NAME } from '../support/entry-points.js';
import { advance, never, settle, sleep, useFakeTime, watch } from '../support/fake-time.js';

useFakeTime();

const defaults = { backoff: 10 };

describe.each(entryPoints)('inside another call, $entry', ({ start }) => {
  /** The entry point is the inner call. */
  async function nested(inner = {}, outerOptions: ExecuteOptions = {}) {
    const started = await start(inner, { defaults });
    const outer = (work) => started.retry.execute(work, { name: 'outer', ...outerOptions });
    return { ...started, outer, stopped: (name) => started.metrics.get(name).stopped };
  }

  it.each([
    ['the defaults', {}, {}, 3],
    ['an inner call that fails fast', { maxAttempts: 1 }, {}, 3],
    ['an inner call with more attempts', { maxAttempts: 5 }, {}, 5],
    ["an outer retryAt: 'here'", { maxAttempts: 5 }, { retryAt: 'here', maxAttempts: 2 }, 2],
    ["'here' around an endless call", { maxAttempts: Infinity }, { retryAt: 'here' }, 3],
    ["'here' around 'everyLevel'", { retryAt: 'everyLevel' }, { retryAt: 'here' }, 3],
    ["an outer 'everyLevel'", {}, { retryAt: 'everyLevel' }, 9],
    ["an inner 'everyLevel'", { retryAt: 'everyLevel' }, {}, 9],
    ["'here' around a detached call", { detached: true }, { retryAt: 'here', maxAttempts: 2 }, 6],
  ] as const)(
    'reaches a failing leaf as often as %s allow',
    async (_, inner, outerOptions, attempts) => {
      const { call, outer } = await nested(inner, outerOptions);
      const leaf = broken();
      expect((await settle(outer(() => call(leaf)))).error).toBe(leaf.error);
      expect(leaf.times).toHaveLength(attempts);
    },
  );

  it('stops the outer call even when code between throws another error', async () => {
    const { call, outer, stopped } = await nested();
    const leaf = broken();
    const allowed: boolean[] = [];
    const between = async () => {
      allowed.push(RetryContext.current()!.retryAllowed);
      await call(() => call(leaf).catch(() => 'swallowed'));
      allowed.push(RetryContext.current()!.retryAllowed);
      throw new Error('another');
    };
    await settle(outer(between));
    expect([leaf.times.length, allowed, stopped('outer').retryNotAllowed]).toEqual([
      3,
      [true, false],
      1,
    ]);
  });

  it('leaves sibling and later calls their retries', async () => {
    const { call, outer } = await nested();
    const work = async () => {
      const [, sibling] = await Promise.allSettled([
        call(broken()),
        sleep(15).then(() => call(failing('a', 'b'))),
      ]);
      return [sibling, await call(failing('a', 'b'))];
    };
    expect((await settle(outer(work))).value).toEqual([{ status: 'fulfilled', value: 'ok' }, 'ok']);
  });

  it.each([
    ['is saved by its fallback', { fallback: () => 'saved' }, () => broken()],
    ['succeeds after a retry', {}, () => failing('a')],
    ['ends on a permanent error', {}, () => failing('a', httpError(404))],
  ])('raises no flag when it %s', async (_, inner, leaf) => {
    const { call, outer } = await nested(inner);
    const afterwards = failing('down');
    const settled = await settle(outer(() => call(leaf()).then(afterwards, afterwards)));
    expect(settled.value).toBe('ok');
  });

  it('raises the flag when it holds back from a long Retry-After', async () => {
    const { call, outer } = await nested({ maxRetryAfter: '1s' });
    const leaf = broken(httpError(429, { 'retry-after': '2' }));
    await settle(outer(() => call(leaf)));
    expect(leaf.times).toHaveLength(1);
  });

  it('is waited out by an endless outer call', async () => {
    const { call, outer } = await nested({}, { maxAttempts: Infinity });
    const leaf = failing(...Array(10).fill('down'));
    expect((await settle(outer(() => call(leaf)))).value).toBe('ok');
  });

  it.each([{}, { retryAt: 'everyLevel' }, { retryAt: 'here' }] as const)(
    'keeps an outer call with %j from repeating a side effect that succeeded',
    async (options) => {
      const { call, outer, stopped } = await nested({ idempotent: false }, options);
      const charge = failing();
      await settle(outer(() => call(charge).then(broken())));
      expect([charge.times.length, stopped('outer').unsafeWrite]).toEqual([1, 1]);
    },
  );

  it('inherits the deadline, and raises no flag when that ends its first attempt', async () => {
    const { call, outer } = await nested({ attemptTimeout: '1m' }, { attemptTimeout: 100 });
    const seen: unknown[] = [];
    const work = async () => {
      await sleep(30);
      return call(() => (seen.push(RetryContext.current()!.remainingMs), never())).catch((e) =>
        seen.push(e),
      );
    };
    expect(await settle(outer(work))).toEqual({ error: expect.any(AttemptTimeoutError), at: 320 });
    expect(seen).toEqual([1, 2, 3].flatMap(() => [70, expect.any(DeadlineExceededError)]));
  });

  it('raises the flag when the deadline ends a later attempt', async () => {
    const { call, outer, stopped } = await nested({ attemptTimeout: 60 }, { attemptTimeout: 100 });
    expect((await settle(outer(() => call(never)))).at).toBe(100);
    expect([stopped(NAME).deadline, stopped('outer').retryNotAllowed]).toEqual([1, 1]);
  });

  it('does not start in an attempt that has timed out, unless it is detached', async () => {
    for (const detached of [false, true]) {
      const { call, outer } = await nested({ detached }, { attemptTimeout: 100, maxAttempts: 1 });
      const leaf = failing();
      await settle(outer(() => sleep(150).then(() => call(leaf))));
      expect(leaf.times).toHaveLength(detached ? 1 : 0);
    }
  });

  it('is free of an attempt that has settled', async () => {
    const { call, outer } = await nested({}, { attemptTimeout: 100, retryAt: 'here' });
    const slow = () =>
      sleep(500).then(failing(...(RetryContext.current()!.attempt < 2 ? ['down'] : [])));
    let unawaited, fromTimer, context;
    await settle(
      outer(() => {
        unawaited = watch(call(slow));
        setTimeout(
          () => ((context = RetryContext.current()), (fromTimer = watch(call(slow)))),
          200,
        );
      }),
    );
    expect([unawaited.value, fromTimer.value, context]).toEqual(['ok', 'ok', undefined]);
  });

  it('is free of all context under RetryContext.detached', async () => {
    const { call, outer } = await nested(
      {},
      { attemptTimeout: 100, retryAt: 'here', maxAttempts: 1 },
    );
    let inner;
    const leaf = failing('a');
    await settle(
      outer(
        () => (
          (inner = watch(RetryContext.detached(() => call(() => sleep(500).then(leaf))))),
          never()
        ),
      ),
    );
    expect(inner).toEqual({ value: 'ok', at: 1010 });
  });

  it.each([
    [{ attemptTimeout: 1000 }, 499, 0],
    [{ attemptTimeout: 1000 }, 500, 1],
    [{}, 4999, 0],
    [{}, 5000, 1],
  ])(
    'with %j and an inherited %d ms, runs its fallback %d times',
    async (inner, totalTimeout, runs) => {
      for (const work of [never, broken(httpError(504))]) {
        const fallback = jest.fn();
        const { call, outer } = await nested(
          { ...inner, maxAttempts: 1, fallback },
          { totalTimeout, maxAttempts: 1 },
        );
        await settle(outer(() => call(work)));
        expect(fallback).toHaveBeenCalledTimes(runs);
      }
    },
  );

  it('is cancelled with the outer call, and runs no fallback', async () => {
    const controller = new AbortController();
    const fallback = jest.fn();
    const { call, outer, stopped } = await nested(
      { fallback, backoff: '1h' },
      { signal: controller.signal },
    );
    let signal;
    const running = () => call(() => ((signal = RetryContext.current()!.signal), never()));
    const settled = watch(outer(() => Promise.allSettled([running(), call(broken())])));
    await advance(50);
    controller.abort('enough');
    await advance(0);
    expect([settled, signal.reason]).toEqual([{ error: 'enough', at: 50 }, 'enough']);
    expect([stopped(NAME).cancelled, fallback.mock.calls.length, jest.getTimerCount()]).toEqual([
      2, 0, 0,
    ]);
  });

  it("keeps each caller's own async context in retries, hooks and fallbacks", async () => {
    const tenant = new AsyncLocalStorage<string>();
    const seen: Record<string, unknown[]> = { a: [], b: [] };
    const note = (name = tenant.getStore()!) => seen[name].push(tenant.getStore());
    const { call } = await start({
      attemptTimeout: 100,
      backoff: 10,
      onRetry: () => note(),
      fallback: () => note(),
    });
    await settle(
      Promise.all(
        ['a', 'b'].map((name) => tenant.run(name, () => call(() => (note(name), never())))),
      ),
    );
    expect(seen).toEqual({ a: Array(6).fill('a'), b: Array(6).fill('b') });
  });
});

describe('a random tree of nested calls', () => {
  const options = fc.record(
    {
      maxAttempts: fc.integer({ min: 1, max: 3 }),
      backoff: fc.constantFrom(0, 5, 40),
      attemptTimeout: fc.integer({ min: 1, max: 100 }),
      totalTimeout: fc.integer({ min: 1, max: 200 }),
      retryAt: fc.constantFrom('here', 'everyLevel'),
      detached: fc.boolean(),
      idempotent: fc.boolean(),
      fallback: fc.constantFrom(() => 'saved', broken()),
      onRetry: fc.constant(() => sleep(3)),
    },
    { requiredKeys: [] },
  );
  const treeOf = (nodeOptions: fc.Arbitrary<object>, outcomes: string[]) =>
    fc.letrec((tie) => ({
      node: fc.record({
        entry: fc.constantFrom(...entryPoints),
        options: nodeOptions,
        takesMs: fc.integer({ min: 0, max: 40 }),
        outcome: fc.constantFrom(...outcomes),
        parallel: fc.boolean(),
        rethrowsAnother: fc.boolean(),
        children: fc.oneof({ maxDepth: 3 }, fc.constant([]), {
          weight: 3,
          arbitrary: fc.array(tie('node'), { minLength: 1, maxLength: 2 }),
        }),
      }),
    })).node;

  /** Gives each node an app of its own, and runs the tree under a signal that aborts at `abortAt`. */
  async function runTree(tree, abortAt?: number) {
    const nodes: any[] = [];
    async function build(node) {
      const built = {
        ...node,
        ...(await node.entry.start(node.options)),
        calls: 0,
        runs: 0,
        children: [],
      };
      nodes.push(built);
      for (const child of node.children) built.children.push(await build(child));
      return built;
    }
    async function runChildren({ children, parallel }) {
      if (parallel) await Promise.all(children.map(invoke));
      else for (const child of children) await invoke(child);
    }
    function invoke(node) {
      node.calls++;
      return node.call(async () => {
        node.runs++;
        await sleep(node.takesMs);
        await runChildren(node).catch((error) =>
          Promise.reject(node.rethrowsAnother ? new Error('another') : error),
        );
        if (node.children.length > 0 || node.outcome === 'succeeds') return;
        if (node.outcome === 'hangs') return sleep(1000);
        throw node.outcome === 'permanent' ? httpError(400) : new Error('down');
      });
    }
    const root = await build(tree);
    const controller = new AbortController();
    if (abortAt !== undefined) setTimeout(() => controller.abort(), abortAt);
    const { signal } = controller;
    const settled = await settle((await boot()).retry.execute(() => invoke(root), { signal }));
    return { nodes, settled, signal };
  }

  it('keeps counters that add up, and leaves no timer or listener behind', async () => {
    const tree = treeOf(options, ['succeeds', 'fails', 'permanent', 'hangs']);
    const abortAt = fc.option(fc.integer({ min: 0, max: 300 }), { nil: undefined, freq: 2 });
    const property = fc.asyncProperty(tree, abortAt, async (shape, at) => {
      const { nodes, settled, signal } = await runTree(shape, at);
      expect(settled.at).toBeDefined();
      for (const { metrics, calls, runs } of nodes) {
        const counts = metrics.get(NAME);
        const stopped = Object.values<number>(counts.stopped).reduce((sum, n) => sum + n);
        expect(counts).toMatchObject({ calls, attempts: runs, inFlight: 0 });
        expect(stopped).toBe(counts.failures + counts.fallbacks);
      }
      expect(getEventListeners(signal, 'abort')).toEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });

  it('calls a failing leaf at most maxAttempts times under the defaults', async () => {
    const property = fc.asyncProperty(
      treeOf(fc.constant({}), ['succeeds', 'fails']),
      async (shape) => {
        const { nodes } = await runTree(shape);
        expect(Math.max(...nodes.map(({ runs }) => runs))).toBeLessThanOrEqual(3);
      },
    );
    await fc.assert(property, { seed: 2, numRuns: 40 });
  });
});
