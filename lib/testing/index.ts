export type { Fault } from './fault.js';
export { RetryTester } from './retry-tester.service.js';
export { RetryTestingModule } from './retry-testing.module.js';
export type { RetryTestingOptions } from './testing-options.js';
