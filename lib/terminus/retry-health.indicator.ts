import { Inject, Injectable, Optional } from '@nestjs/common';
import { DeferredRetryService } from '../deferred/deferred-retry.service.js';
import { publicName } from '../metrics/public-name.js';
import { RetryMetricsService } from '../nest/retry-metrics.service.js';
import { readOptions, suggest } from '../settings/read-options.js';
import { readName, wholeNumberReader, type Numeric } from '../settings/readers.js';
import { RetryConfigError, Setting, type Reader } from '../settings/setting.js';
import { REPORT_DOWN, type ReportDown } from './report-down.js';

export interface BreakerCheck {
  /** The dependencies that count: names, or a test for names that are made at run time. Default: all. */
  dependencies?: string | readonly string[] | ((name: string) => boolean);
}

export interface DeferredQueueCheck {
  /** Down when more jobs than this are due and wait for a worker. Default: no limit. */
  maxWaiting?: Numeric;
  /** Down when there are more dead letters than this. Default: no limit. */
  maxDeadLetters?: Numeric;
}

/** A health indicator's result, as Terminus takes it. */
export type RetryHealth<Key extends string> = Record<
  Key,
  { status: 'up' | 'down'; [detail: string]: unknown }
>;

type NameTest = (name: string) => boolean;

const MOST_NAMES_SHOWN = 20;

@Injectable()
export class RetryHealthIndicator {
  // Properties, so that the published types name neither these services nor their peers.
  @Inject(REPORT_DOWN) private readonly reportDown!: ReportDown;
  @Inject(RetryMetricsService) private readonly metrics!: RetryMetricsService;
  @Optional() @Inject(DeferredRetryService) private readonly deferred?: DeferredRetryService;

  /** Down while a circuit is open. A half-open one is up, as it takes a call to close it. */
  async breakers<Key extends string>(
    key: Key,
    check: BreakerCheck = {},
  ): Promise<RetryHealth<Key>> {
    const states = this.metrics.snapshot().dependencies;
    const names = Object.keys(states);
    const setting = new Setting('RetryHealthIndicator.breakers');
    const { dependencies: counts = () => true } = readOptions(check, setting, {
      dependencies: nameTestReader(names),
    });
    const open = names.filter((name) => {
      const state = states[name].breaker?.state;
      return (state === 'open' || state === 'forcedOpen') && counts(name);
    });
    return this.report(key, open.length === 0, {
      openCount: open.length,
      open: open.slice(0, MOST_NAMES_SHOWN).map(publicName),
    });
  }

  /** Down when the queue's backend does not answer within 5 s, or a limit is passed. */
  async deferredQueue<Key extends string>(
    key: Key,
    check: DeferredQueueCheck = {},
  ): Promise<RetryHealth<Key>> {
    const setting = new Setting('RetryHealthIndicator.deferredQueue');
    const { maxWaiting = Infinity, maxDeadLetters = Infinity } = readOptions(check, setting, {
      maxWaiting: wholeNumberReader(0),
      maxDeadLetters: wholeNumberReader(0),
    });
    if (!this.deferred) {
      throw new RetryConfigError(
        `${setting.owner} needs DeferredRetryModule.forRoot(). Import it.`,
      );
    }
    // A driver's error can name the host and the user, and health routes are often public.
    const counts = await this.deferred.counts().catch(() => undefined);
    if (!counts) return this.report(key, false, { message: 'The queue did not answer' });
    const message = [
      counts.waiting > maxWaiting && `waiting is above ${maxWaiting}`,
      counts.deadLetters > maxDeadLetters && `deadLetters is above ${maxDeadLetters}`,
    ].find(Boolean);
    return this.report(key, !message, { ...counts, ...(message && { message }) });
  }

  private report<Key extends string>(key: Key, up: boolean, details: object): RetryHealth<Key> {
    const result = { [key]: { status: up ? 'up' : 'down', ...details } } as RetryHealth<Key>;
    return up ? result : this.reportDown(result);
  }
}

/** A misspelt name would be healthy for ever, so each must be known. */
function nameTestReader(known: string[]): Reader<NameTest> {
  return (value, setting) => {
    if (typeof value === 'function') return value as NameTest;
    const names = new Set([value].flat().map((name) => readName(name, setting)));
    for (const name of names) {
      if (known.includes(name)) continue;
      const hint = suggest(name, known.map(publicName), MOST_NAMES_SHOWN);
      const fix = `${hint} For a name that is made at run time, give a function.`.trim();
      setting.reject(name, `There is no such dependency. ${fix}`);
    }
    return (name) => names.has(name);
  };
}
