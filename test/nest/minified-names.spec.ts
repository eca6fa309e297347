import { Injectable, NotFoundException, Post, Controller } from '@nestjs/common';
import { transformSync, type TransformOptions } from 'esbuild';
import { compileFunction } from 'node:vm';
import { RetryModule } from 'nestjs-retryable';
import { Deferred, DeferredRetryModule } from 'nestjs-retryable/deferred';
import { Idempotent, MemoryIdempotencyStore } from 'nestjs-retryable/idempotency';
import { start } from '../idempotency/apps.js';
import { freePort } from '../support/free-port.js';

const IMPORTS = { Injectable, Controller, Post, Deferred, Idempotent };

/** Builds `source`, which hands its class to `provide`. */
function build(source: string, options: TransformOptions): any {
  const { code } = transformSync(source, {
    loader: 'ts',
    format: 'iife',
    tsconfigRaw: { compilerOptions: { experimentalDecorators: true } },
    ...options,
  });
  let provided: unknown;
  const scope = { ...IMPORTS, provide: (type: unknown) => (provided = type) };
  compileFunction(code, Object.keys(scope))(...Object.values(scope));
  return provided;
}

const classWith = (decorator: string, name = 'Orders', parameter = 'id') =>
  `@Injectable() class ${name} { ${decorator} async notify(${parameter}) {} } provide(${name})`;

async function startWith(provider: any) {
  const postgres = `postgres://127.0.0.1:${await freePort()}/none`;
  const deferred = DeferredRetryModule.forRoot({ queue: 'orders', postgres, worker: false });
  return start({ imports: [RetryModule.forRoot(), deferred], providers: [provider] });
}

describe.each([
  ['@Deferred', ''],
  ['@Idempotent', 'key: String,'],
  ['@Post() @Idempotent', ''],
])('%s', (decorator, options) => {
  const unnamed = `${decorator}({ ${options} })`;

  it.each<[string, TransformOptions]>([
    [classWith(unnamed), { minify: true }],
    [classWith(unnamed), { minify: true, target: 'es2021' }],
    [classWith(unnamed), { minifyIdentifiers: true }],
    [
      `class Base { ${unnamed} async notify() {} } class Orders extends Base {} provide(Orders)`,
      { minify: true },
    ],
  ])('asks at start-up for a name that the next build keeps: %#', async (source, settings) => {
    await expect((async () => startWith(build(source, settings)))()).rejects.toThrow(
      /^\w{1,2}\.notify stores under .*minifier.*\(\{ name \}\).*keepNames/,
    );
  });

  it.each<[string, string, TransformOptions]>([
    ['name', classWith(`${decorator}({ ${options} name: 'notify' })`), { minify: true }],
    ['keepNames', classWith(unnamed), { minify: true, keepNames: true }],
    ['keepNames and a short name', classWith(unnamed, 'Db'), { minify: true, keepNames: true }],
    ['a short name', classWith(unnamed, 'A'), {}],
    ['tsx', classWith(unnamed, 'S3', 'order'), { minifyWhitespace: true, keepNames: true }],
    [
      'tsx and a short parameter',
      classWith(unnamed, 'Sms', 'to'),
      { minifyWhitespace: true, keepNames: true },
    ],
  ])('starts with %s', async (_case, source, settings) => {
    const type = build(source, settings);
    expect((await startWith(type)).get(type)).toBeInstanceOf(type);
  });
});

it('starts with a short name as TypeScript compiles it', async () => {
  @Injectable()
  class r {
    @Idempotent({ key: String })
    @Deferred()
    async notify(_id: string) {}
  }
  expect((await startWith(r)).get(r)).toBeInstanceOf(r);
});

describe('the classes of a stored result', () => {
  const billing = (classes: string, before = '') => `${before}
    class Receipt { total = Math.random() }
    class Declined extends Error { status = 402 }
    class Billing {
      @Idempotent({ key: String, name: 'charge', classes: ${classes} })
      async charge(id) { if (id === 'bad') throw new Declined(); return new Receipt() }
    }
    provide({ Billing, Receipt, Declined })`;

  it('are refused under minified names', () => {
    expect(() => build(billing('[Receipt]'), { minify: true })).toThrow('classes: { Receipt }');
  });

  it('come back in the next build under their keys', async () => {
    const store = new MemoryIdempotencyStore();
    const builds = ['', 'let a = [], b = []; a.push(a, a, a, b); b.push(b, b, b, a);'].map(
      (before) => build(billing('{ Receipt, Declined }', before), { minify: true }),
    );
    expect(builds[0].Receipt.name).not.toBe(builds[1].Receipt.name);
    const totals = new Set<number>();
    for (const { Billing, Receipt, Declined } of builds) {
      const service = (await start({ providers: [Billing] }, { store })).get(Billing);
      const receipt = await service.charge('good');
      totals.add(receipt.total);
      expect(receipt).toBeInstanceOf(Receipt);
      await expect(service.charge('bad')).rejects.toBeInstanceOf(Declined);
    }
    expect(totals.size).toBe(1);
  });

  it("include Nest's exceptions, which a bundle renames too", async () => {
    class Orders {
      @Idempotent({ key: String })
      async find(_id: string) {
        throw new NotFoundException();
      }
    }
    const orders = (await start({ providers: [Orders] })).get(Orders);
    Object.defineProperty(NotFoundException, 'name', { value: 'Xe' });
    try {
      await expect(orders.find('a')).rejects.toBeInstanceOf(NotFoundException);
      await expect(orders.find('a')).rejects.toBeInstanceOf(NotFoundException);
    } finally {
      Object.defineProperty(NotFoundException, 'name', { value: 'NotFoundException' });
    }
  });
});
