import { NestFactory } from '@nestjs/core';
import { RetryModule } from 'nestjs-retryable';

/** Starts an app with `RetryModule.forRoot()`, until the test ends. */
export async function start(t, imports = [], providers = []) {
  const app = await NestFactory.createApplicationContext(
    { module: class App {}, imports: [RetryModule.forRoot(), ...imports], providers },
    { logger: false, abortOnError: false },
  );
  t.after(() => app.close());
  return app;
}
