import { TestEnvironment } from 'jest-environment-node';

// Each spec loads the library afresh. On Node 20 and 22 every promise pays for each AsyncLocalStorage
// that is still enabled, so a worker would get slower with every spec that it has run.
export default class Environment extends TestEnvironment {
  async teardown() {
    this.global[Symbol.for('nestjs-retryable.storage')]?.disable();
    await super.teardown();
  }
}
