import { jest } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { EventPattern } from '@nestjs/microservices';
import { AttemptTimeoutError } from 'nestjs-retryable';
import { lastValueFrom } from 'rxjs';
import { caller, down, failureOf, NOTE, serve, until, type Wire } from './services.js';

/** What holds for `emit()` on every transport that has it. */
export function eventContract(wire: Wire) {
  it('binds the consumer by neither deadline nor flag', async () => {
    const root = { propagation: { deadline: '5s' } };
    const { port, runs } = await serve(wire, () => {}, { root });
    const client = wire.client!(port);
    const { retry } = await caller();
    const options = { attemptTimeout: '20s', retryAt: 'here' } as const;
    await retry.execute(async () => void client.emit('happened', NOTE), options);
    await until(() => runs.length === 1);
    expect(runs).toMatchObject([{ note: NOTE, retryAllowed: true, remainingMs: undefined }]);
  });

  it('does not repeat an attempt that has emitted, even without waiting for it', async () => {
    const { port, runs } = await serve(wire, () => {});
    const client = wire.client!(port);
    const { retry, metrics } = await caller();
    await failureOf(retry.execute(() => (client.emit('happened', NOTE), down()), { name: 'call' }));
    await until(() => runs.length === 1);
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { unsafeWrite: 1 } });
  });

  it('refuses the event of an attempt that has timed out', async () => {
    const { port } = await serve(wire, () => {});
    const client = wire.client!(port);
    const { retry } = await caller();
    let late: Promise<unknown> | undefined;
    const work = async ({ signal }: { signal: AbortSignal }) => {
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      await (late = lastValueFrom(client.emit('happened', NOTE)));
    };
    await failureOf(retry.execute(work, { attemptTimeout: 5, maxAttempts: 1 }));
    await until(() => late);
    expect(await failureOf(late!)).toBeInstanceOf(AttemptTimeoutError);
  });

  it.each(['emit', 'send'] as const)(
    'refuses the %s of an attempt that wakes minutes after its timeout',
    async (method) => {
      const { port, runs } = await serve(wire, (note) => note);
      const client = wire.client!(port);
      const { retry } = await caller();
      let wake!: () => void;
      let late: Promise<unknown> | undefined;
      const work = async () => {
        await new Promise<void>((resolve) => (wake = resolve));
        await (late = lastValueFrom(client[method](method === 'emit' ? 'happened' : 'run', NOTE)));
      };
      await failureOf(retry.execute(work, { attemptTimeout: 5, maxAttempts: 1 }));
      const clock = jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 120_000);
      wake();
      await until(() => late).finally(() => clock.mockRestore());
      expect(await failureOf(late!)).toBeInstanceOf(AttemptTimeoutError);
      expect(runs).toEqual([]);
    },
  );

  it('runs every handler of an event', async () => {
    let second = 0;
    @Controller()
    class Other {
      @EventPattern('happened') happened() {
        second++;
      }
    }
    const { port, runs } = await serve(wire, () => {}, { metadata: { controllers: [Other] } });
    wire.client!(port).emit('happened', NOTE);
    await until(() => second > 0);
    expect([runs.length, second]).toEqual([1, 1]);
  });
}
