// An app with one empty route, as a child of index.js: server.js <Nest major> <platform> <subject>
import { AsyncLocalStorage } from 'node:async_hooks';
import { requireFor } from './nest-versions.js';

const [major, platform, subject] = process.argv.slice(2);
const require = requireFor(major);
require('reflect-metadata');
const { Controller, Get, Module } = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const { ExpressAdapter, FastifyAdapter } = require(`@nestjs/platform-${platform}`);

class Empty {
  get() {}
}
Get()(Empty.prototype, 'get', Object.getOwnPropertyDescriptor(Empty.prototype, 'get'));
Controller()(Empty);

class App {}
const imports = subject === 'forRoot' ? [require('nestjs-retryable').RetryModule.forRoot()] : [];
Module({ imports, controllers: [Empty] })(App);

const adapter = new (ExpressAdapter ?? FastifyAdapter)();
const app = await NestFactory.create(App, adapter, { logger: false });
const server = app.getHttpServer();
server.keepAliveTimeout = 600_000;
if (subject === 'storage') {
  const storage = new AsyncLocalStorage();
  const [handle] = server.listeners('request');
  server.off('request', handle).on('request', (...args) => storage.run({}, handle, ...args));
}
await app.listen(0, '127.0.0.1');
process.on('disconnect', () => process.exit());
process.on('message', () => {
  const { user, system } = process.cpuUsage();
  process.send(user + system);
});
process.send(server.address().port);
