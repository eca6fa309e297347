import { strict as assert } from 'node:assert';
import { test } from 'node:test';
import { Injectable, Module, Scope } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Retryable, RetryModule } from 'nestjs-retryable';
import { serve } from './serve.js';

@Injectable()
class Failing {
  private runs = 0;

  @Retryable()
  async run(): Promise<never> {
    throw new Error(`attempt ${++this.runs}`);
  }
}

function feature(name: string, maxAttempts: number) {
  @Module({
    imports: [RetryModule.forFeature({ defaults: { maxAttempts } })],
    providers: providersOf(name),
  })
  class Feature {}
  return Feature;
}

function providersOf(name: string) {
  return [
    { provide: `${name} singleton`, useClass: Failing },
    { provide: `${name} request-scoped`, useClass: Failing, scope: Scope.REQUEST },
    { provide: `${name} factory`, useFactory: () => new Failing() },
  ];
}

void test("each kind of provider runs under its own module's policies", async (t) => {
  const root = RetryModule.forRoot({ defaults: { maxAttempts: 4, backoff: 1 } });
  const imports = [root, feature('billing', 2), feature('search', 5)];
  const { app } = await serve(t, { imports, providers: providersOf('root') });
  // With a second app running, no object can fall back on the only one.
  await serve(t, { imports: [RetryModule.forRoot()] });

  for (const [name, attempts] of Object.entries({ root: 4, billing: 2, search: 5 })) {
    for (const { provide } of providersOf(name)) {
      const provider = await app.resolve<Failing>(provide);
      await assert.rejects(provider.run(), { message: `attempt ${attempts}` }, provide);
    }
  }
});

for (const global of [false, true]) {
  for (const first of [false, true]) {
    const where = `${global ? 'a global' : 'an ordinary'} module ${first ? 'before' : 'after'} forRoot`;
    void test(
      `close() ends a waiting call that a hook awaits, in ${where}`,
      { timeout: 20_000 },
      async () => {
        let outcome: unknown;
        @Injectable()
        class Flusher {
          private pending?: Promise<unknown>;

          @Retryable({ backoff: '1m' })
          async flush(): Promise<never> {
            throw new Error('down');
          }

          onModuleInit() {
            this.pending = this.flush().catch((error: Error) => error.message);
          }

          async onModuleDestroy() {
            outcome = await this.pending;
          }
        }
        const own = { module: class Own {}, global, providers: [Flusher] };
        const imports = first ? [own, RetryModule.forRoot()] : [RetryModule.forRoot(), own];
        const app = await NestFactory.createApplicationContext(
          { module: class App {}, imports },
          { logger: false },
        );
        await app.close();
        assert.equal(outcome, 'down');
      },
    );
  }
}
