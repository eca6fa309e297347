import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import * as library from '../../dist/esm/index.js';

export { library };

/** A class whose `run` is `method` under `decorator`, as the TypeScript compiler would emit it. */
export function decorated(decorator, method, returnType) {
  class Subject {}
  Reflect.defineMetadata('design:returntype', returnType, Subject.prototype, 'run');
  const descriptor = { value: method, writable: true, configurable: true };
  Object.defineProperty(
    Subject.prototype,
    'run',
    Reflect.decorate([decorator], Subject.prototype, 'run', descriptor),
  );
  return Subject;
}

export function startApp(providers = []) {
  const root = { module: class App {}, imports: [library.RetryModule.forRoot()], providers };
  return NestFactory.createApplicationContext(root, { logger: false });
}

/** A provider of a running app, whose `run` is `method` under `@Retryable(options)`. */
export async function retryable(options, method, returnType) {
  const Subject = decorated(library.Retryable(options), method, returnType);
  return (await startApp([Subject])).get(Subject);
}
