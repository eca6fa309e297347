import { Controller, Injectable, NotFoundException, Post } from '@nestjs/common';
import { readFileSync } from 'node:fs';
import { Idempotent, MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { logged, serve } from './apps.js';

const read = (name: string): Record<string, { id: string; record: object }> =>
  JSON.parse(readFileSync(new URL(`fixtures/${name}.json`, import.meta.url), 'utf8'));

// Written by the first release. Never regenerate it: it also pins ids and fingerprints.
const fixture = read('records-v1');

class Receipt {
  declare total: bigint;
}

@Controller()
class Orders {
  @Post('orders')
  @Idempotent()
  create() {
    throw new Error('It ran again');
  }
}

@Injectable()
class Billing {
  @Idempotent({ key: (id) => id, classes: [Receipt] })
  async charge(_id: string, _input?: unknown): Promise<any> {
    throw new Error('It ran again');
  }
}

async function openWith(records: { id: string; record: object | string }[]) {
  const store = new MemoryIdempotencyStore();
  for (const { id, record } of records) {
    await store.put(
      id,
      '',
      typeof record === 'string' ? record : JSON.stringify(record),
      3_600_000,
    );
  }
  const { app, post } = await serve(
    'express',
    { controllers: [Orders], providers: [Billing] },
    { store },
  );
  return { store, post, billing: app.get(Billing) };
}

it('opens each kind of record of format version 1', async () => {
  const { post, billing } = await openWith(Object.values(fixture));
  expect(await post('/orders', { body: { sku: 'A1' } })).toMatchObject({
    status: 201,
    text: '{"id":7}',
    headers: { location: '/orders/7', 'idempotent-replayed': 'true' },
  });
  const input = {
    at: new Date(0),
    tags: new Set(['a']),
    bytes: Buffer.from('b'),
    long: 'x'.repeat(2000),
  };
  expect(await billing.charge('returned', input)).toStrictEqual(
    Object.assign(new Receipt(), { total: 5n }),
  );
  await expect(billing.charge('threw')).rejects.toStrictEqual(
    new NotFoundException('No such order'),
  );
  await expect(billing.charge('running')).rejects.toMatchObject({ reason: 'inProgress' });
  await expect(billing.charge('notStored')).rejects.toMatchObject({ reason: 'resultNotStored' });
});

it("replays the first release's record for input with a hidden getter that throws", async () => {
  const { billing } = await openWith([fixture.returned]);
  const input = {
    at: new Date(0),
    tags: new Set(['a']),
    bytes: Buffer.from('b'),
    long: 'x'.repeat(2000),
  };
  Object.defineProperty(input, 'owner', {
    get() {
      throw new Error('Not loaded');
    },
  });
  expect(await billing.charge('returned', input)).toMatchObject({ total: 5n });
  await expect(billing.charge('new', input)).rejects.toMatchObject({
    name: 'RetryConfigError',
    message: expect.stringContaining('Not loaded'),
  });
});

it('knows the stored fingerprint of objects whose keys differ, and of text that JSON escapes', async () => {
  const { billing } = await openWith(Object.values(read('records-v1-lists')));
  const objects = [
    { b: 1, a: 2 },
    { b: 3, a: undefined },
    { a: 4, b: 5 },
    { a: 6, c: { '"': 7, 10: 8, 9: 9 } },
    {},
  ];
  const texts = ['"', '\\', '\n', '\0', '\x7f', 'é', '😀', '\ud800'];
  await expect(billing.charge('lists', [...objects, texts])).rejects.toMatchObject({
    reason: 'resultNotStored',
  });
  await expect(billing.charge('lists', objects)).rejects.toMatchObject({ reason: 'keyReused' });
});

it('opens a record as the commit of a transactional method leaves it', async () => {
  const { post, billing } = await openWith(Object.values(read('records-v1-committed')));
  expect((await post('/orders', { body: { sku: 'A1' } })).json()).toMatchObject({
    statusCode: 410,
    reason: 'resultNotStored',
  });
  await expect(billing.charge('notStored')).rejects.toMatchObject({ reason: 'resultNotStored' });
});

it.each([
  ['{"v":2,"kept":"by a later release"}', 'format version 2'],
  ['{"v":1,"fingerprint":"x","state":"responded"}', 'damaged'],
  ['null', 'damaged'],
  ['not JSON', 'damaged'],
])('leaves %s alone, reports it and does not run the method', async (record, report) => {
  const { id } = fixture.responded;
  const { store, post } = await openWith([{ id, record }]);
  expect((await post('/orders')).json()).toMatchObject({
    statusCode: 503,
    reason: 'unreadableRecord',
  });
  expect(logged).toEqual([expect.stringMatching(`Orders.create .*${id}.*${report}`)]);
  expect(await store.put(id, '', '', 1)).toBe(record);
});
