import { Inject, Injectable } from '@nestjs/common';
import type { Binding } from '../nest/binding.js';
import { APP_BINDING } from '../nest/tokens.js';
import { suggest } from '../settings/read-options.js';
import { readName } from '../settings/readers.js';
import { Setting } from '../settings/setting.js';
import { readFault, type Fault } from './fault.js';
import { TESTING_SETTINGS, type TestingSettings } from './testing-options.js';
import { TestHooks } from './test-hooks.js';

export const NAME_METHODS = Symbol('name methods');

/** Injects faults, and tells what happened. A method goes by its name in metrics: `Class.method`. */
@Injectable()
export class RetryTester {
  /** @internal */
  constructor(
    @Inject(APP_BINDING) private readonly app: Binding,
    @Inject(NAME_METHODS) private readonly nameMethods: () => void,
    @Inject(TestHooks) private readonly hooks: TestHooks,
    @Inject(TESTING_SETTINGS) private readonly settings: TestingSettings,
  ) {}

  /** Makes the method's next attempts throw instead of running it. Faults queue up in order. */
  fail(method: string, fault: Fault = {}): this {
    const name = this.known(method, 'fail');
    const planned = readFault(fault, new Setting(`RetryTester.fail('${name}')`));
    if (planned.times > 0) this.hooks.scriptOf(name).faults.push(planned);
    return this;
  }

  /** How many attempts the method's calls have made in all, first and failed ones included. */
  attempts(method: string): number {
    return this.app.runtime.counters.read(this.known(method, 'attempts')).attempts;
  }

  /** The waits that were skipped, in milliseconds and in order. */
  waits(method: string): number[] {
    return [...this.hooks.scriptOf(this.known(method, 'waits')).waits];
  }

  /** Forgets faults, waits and the app's counts. */
  reset(): void {
    this.hooks.reset();
    this.app.runtime.counters.reset();
  }

  private known(method: unknown, action: string): string {
    const setting = new Setting(`RetryTester.${action}`, 'the method');
    const name = readName(method, setting);
    // Methods get their names at init(), which a test need not call.
    if (!this.names().includes(name)) this.nameMethods();
    const names = this.names();
    if (names.includes(name)) return name;
    const fix = `${suggest(name, names)} List any other name in RetryTestingModule.forRoot({ names }).`;
    return setting.reject(name, `No provider has such a @Retryable method. ${fix.trim()}`);
  }

  private names(): string[] {
    return [...Object.keys(this.app.runtime.counters.readAll()), ...this.settings.names];
  }
}
