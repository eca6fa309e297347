import { setTimeout as sleep } from 'node:timers/promises';
import { closeAfterTest } from '../support/apps.js';
import { startFreezableProxy } from './freezable-proxy.js';
import { EMPTY, eventually, startApp } from './queue-app.js';
import { onRealBackends } from './real-backends.js';

const module = { worker: false };

/** The errors of `count` calls that are made at once. */
async function burst(count: number, call: () => Promise<void>) {
  const outcomes = await Promise.allSettled(Array.from({ length: count }, call));
  return outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? [outcome.reason] : []));
}

onRealBackends('a burst of calls', (server) => {
  it('is stored whole, at 20,000 calls, and does not hold up counts()', async () => {
    const { orders, service } = await startApp(server(), { module });
    const errors = burst(20_000, () => orders.notify());
    expect((await service.counts()).waiting).toBeLessThan(10_000);
    expect((await errors).length).toBe(0);
    expect(await service.counts()).toEqual({ ...EMPTY, waiting: 20_000 });
  }, 180_000);

  it('is stored though its caller blocks the event loop for longer than the limit', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(server()));
    const { orders, service, reaches } = await startApp(proxy.server, { module });
    await reaches();
    proxy.freeze();
    const errors = burst(300, () => orders.notify());
    // The first calls are now waiting for their answers.
    await sleep(50);
    proxy.thaw();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5200);
    expect((await errors).length).toBe(0);
    expect(await service.counts()).toEqual({ ...EMPTY, waiting: 300 });
  });

  it('fails as one in a silent outage, and says which calls were never sent', async () => {
    const proxy = closeAfterTest(await startFreezableProxy(server()));
    const { orders, service, reaches } = await startApp(proxy.server, { module });
    await reaches();
    proxy.freeze();
    // Failed a window at a time, these would outlast the test.
    const errors = await burst(3000, () => orders.notify());
    const unsure = errors.filter((error) => error.mayHaveLanded).length;
    expect(errors).toHaveLength(3000);
    // What one connection to Redis, or a pool of ten, has under way.
    expect(unsure).toBeLessThanOrEqual(server().url.startsWith('redis') ? 100 : 10);

    proxy.thaw();
    await eventually(() => service.counts());
    await orders.notify();
    expect((await service.counts()).waiting).toBeLessThanOrEqual(unsure + 1);
  });

  it('fails as never sent while the server is down', async () => {
    const { orders, reaches } = await startApp(server(), { module });
    await server().kill();
    await eventually(() => expect(orders.notify()).rejects.toMatchObject({ mayHaveLanded: false }));
    const errors = await burst(5000, () => orders.notify()).finally(() => server().restart());
    expect(errors.filter((error) => error.mayHaveLanded === false)).toHaveLength(5000);
    // With one connection, its failure is every call's.
    if (server().url.startsWith('redis')) expect(errors.at(-1).cause.code).toBe('ECONNREFUSED');
    await reaches();
  });
});
