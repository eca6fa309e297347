import { Module, type DynamicModule, type Provider } from '@nestjs/common';
import { runningApps, type Binding } from '../nest/binding.js';
import { RetryExplorer } from '../nest/retry.explorer.js';
import { APP_BINDING } from '../nest/tokens.js';
import { NAME_METHODS, RetryTester } from './retry-tester.service.js';
import { FROM_ROOT, RootMirrorModule, type FromRoot } from './root-mirror.module.js';
import {
  readTestingOptions,
  TESTING_SETTINGS,
  type RetryTestingOptions,
  type TestingSettings,
} from './testing-options.js';
import { TestHooks } from './test-hooks.js';

/**
 * Import it in `Test.createTestingModule`, and retries take no time. It uses the app's own
 * `RetryModule.forRoot`, and stands in for it where the tested modules have none.
 *
 * Skipped waits count against a call's `totalTimeout`, but not against an inherited deadline. Other
 * timers take real time, unless `setTimeout` and `performance.now` are faked.
 */
@Module({
  imports: [RootMirrorModule],
  providers: [
    settingsFrom({}),
    { provide: TestHooks, inject: [APP_BINDING, TESTING_SETTINGS], useFactory: installHooks },
    { provide: NAME_METHODS, inject: [FROM_ROOT], useFactory: methodNamer },
    RetryTester,
  ],
  exports: [RetryTester],
})
export class RetryTestingModule {
  static forRoot(options: RetryTestingOptions = {}): DynamicModule {
    return { module: RetryTestingModule, providers: [settingsFrom(options)] };
  }
}

function settingsFrom(options: RetryTestingOptions): Provider {
  return { provide: TESTING_SETTINGS, useFactory: () => readTestingOptions(options) };
}

function installHooks({ runtime }: Binding, { retries, attemptLimit }: TestingSettings): TestHooks {
  // An object that no app made uses the only running app, and tests seldom close theirs.
  for (const earlier of runningApps) if (earlier.runtime.hooks) runningApps.delete(earlier);
  runtime.switchRetries(retries);
  return new TestHooks(attemptLimit).install(runtime);
}

async function methodNamer(fromRoot: FromRoot): Promise<() => void> {
  const explorer = await fromRoot(RetryExplorer);
  return () => explorer.onModuleInit();
}
