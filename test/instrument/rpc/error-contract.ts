import { Injectable } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { isTransient, RetryContext } from 'nestjs-retryable';
import {
  IdempotencyModule,
  Idempotent,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { firstValueFrom } from 'rxjs';
import { caller, down, failureOf, grpc, never, serve, type Note, type Wire } from './services.js';

/** A service that passes each note to an `@Idempotent` method, whose key is the note's first word. */
async function idempotent(wire: Wire, work: (note: Note) => unknown) {
  @Injectable()
  class Orders {
    ran = 0;
    @Idempotent({ key: ({ text }: Note) => text.split(' ')[0] })
    async place(note: Note) {
      this.ran++;
      return work(note);
    }
  }
  const imports = [
    IdempotencyModule.forRoot({ store: new MemoryIdempotencyStore(), scope: 'shared' }),
  ];
  const metadata = { imports, providers: [Orders] };
  const service = await serve(wire, (note) => orders.place({ ...note }), { metadata });
  const orders: Orders = service.app.get(Orders);
  return { ...service, orders };
}

/** How this library's own errors reach a caller, on every transport. */
export function errorContract(wire: Wire) {
  const shown = (statusCode: number, code: number) => (wire === grpc ? { code } : { statusCode });

  it('tells a caller of an open circuit, a full limit and a timeout', async () => {
    const policies: Record<string, object> = {
      circuit: { circuitBreaker: true },
      rate: { rateLimit: { limit: 1, per: '1m' } },
      slow: { totalTimeout: 5 },
    };
    const service = await serve(wire, (note) =>
      service.retry.execute(async () => (note.text === 'slow' ? never() : note), {
        ...policies[note.text],
        dependency: note.text,
      }),
    );
    const send = (text: string) => firstValueFrom(service.call({ text }));
    await Promise.all([send('circuit'), send('rate')]);
    service.retry.forceOpen('circuit');

    const errors = await Promise.all(Object.keys(policies).map((text) => failureOf(send(text))));
    expect(errors).toMatchObject([shown(503, 14), shown(503, 14), shown(504, 4)]);
    expect(errors.map(isTransient)).toEqual([true, true, true]);

    const { retry, metrics } = await caller();
    const options = { name: 'call', retryAt: 'everyLevel', idempotent: true } as const;
    await failureOf(
      retry.execute(() => send('rate').catch(down), { ...options, maxRetryAfter: '5s' }),
    );
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { retryAfterTooLong: 1 } });
  });

  it('replays an RpcException under @Idempotent as it was thrown', async () => {
    const thrown = { text: 'No stock', object: { code: 5, message: 'No such order' } };
    const { call, orders } = await idempotent(wire, ({ text }) => {
      RetryContext.markWrite();
      throw new RpcException(thrown[text as keyof typeof thrown]);
    });
    for (const text of Object.keys(thrown)) {
      const send = async () => {
        const { code, message, status } = await failureOf(firstValueFrom(call({ text })));
        return { code, message, status };
      };
      const first = await send();
      expect(first.message).toMatch(/No stock|No such order/);
      expect(await send()).toEqual(first);
    }
    expect(orders.ran).toBe(2);
  });

  it('has a caller wait for a key that is in progress, and give up on one that is reused', async () => {
    let finish!: () => void;
    const running = new Promise<void>((resolve) => (finish = resolve));
    const { call, orders } = await idempotent(wire, (note) => running.then(() => note));
    const first = orders.place({ text: 'a' });
    const { retry, metrics } = await caller();

    const waits: number[] = [];
    const onRetry = ({ waitMs }: any) => (waits.push(waitMs), finish());
    const duplicate = () => firstValueFrom(call({ text: 'a' }));
    expect(await retry.execute(duplicate, { onRetry })).toEqual(await first);
    expect(waits).toEqual([1000]);

    const other = () => firstValueFrom(call({ text: 'a but larger' }));
    expect(await failureOf(retry.execute(other, { name: 'call' }))).toMatchObject(shown(422, 3));
    expect(metrics.get('call')).toMatchObject({ attempts: 1, stopped: { notRetryable: 1 } });
    expect(orders.ran).toBe(1);
  });
}
