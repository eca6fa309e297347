import { Logger } from '@nestjs/common';
import { runDetached } from '../context/detached.js';
import { storage } from '../context/scope.js';
import { beginWrite } from '../context/writes/write.js';
import { FaultLog } from '../metrics/fault-log.js';
import { RetryConfigError } from '../settings/setting.js';
import { now } from '../time/clock.js';
import { SendQueue } from '../time/send-queue.js';
import { within } from '../time/within.js';
import { currentTransaction } from '../transaction/join.js';
import { Claim, unavailable, type Subject } from './claims/claim.js';
import { CommittingClaim } from './claims/committing-claim.js';
import { JoinedClaim } from './claims/joined-claim.js';
import { latestAnswerMs, LeasedClaim, type ClaimHost } from './claims/leased-claim.js';
import { fingerprintOf, isSameInput, TooDeepError } from '../serialization/fingerprint.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotencySettings } from './idempotency.options.js';
import type { IdempotentMethod } from './idempotent-method.js';
import { decodeRecord, isCommitMark, NOT_STORED, recordId, type StoredResult } from './record.js';
import type { Ending } from './run-claimed.js';
import { decodeError, encodeError } from './stored-error.js';
import type { JoinableRecords } from './stores/joinable-records.js';
import { decodeValue, encodeValue } from './stored-value.js';

/** The app's `RecordKeeper`. Also the property under which an instance keeps it. */
export const RECORD_KEEPER: unique symbol = Symbol.for('nestjs-retryable.record-keeper');

const CLEARING_INTERVAL_MS = 60_000;
const WAITS_FOR_RESULT_MS = [10, 40, 150, 300, 500];

/** One call of an `@Idempotent` method. */
export interface Use {
  method: IdempotentMethod;
  name: string;
  scope: string | null;
  key: string;
}

/** Decides, from an app's store, whether a call is run, replayed or refused. */
export class RecordKeeper implements ClaimHost {
  readonly commands: SendQueue;
  readonly log = new FaultLog((line) => new Logger('Idempotency').error(line));
  readonly active = new Set<LeasedClaim>();
  readonly unsaved = new Map<string, LeasedClaim>();
  closed = false;
  private drainedForMs = 0;
  private clearing: NodeJS.Timeout | undefined;

  constructor(readonly settings: IdempotencySettings) {
    this.commands = new SendQueue(Math.min(settings.storeTimeout, latestAnswerMs(settings.lease)));
    this.planClearing();
  }

  /** A claim if the method is to run, or else what it did before. */
  async open(use: Use, input: unknown): Promise<Claim | StoredResult> {
    const id = recordId(use.name, use.scope, use.key);
    // After an outage the store may have let the lease run out, and would grant a second run.
    if (this.unsaved.has(id)) throw inProgress();
    let found = await this.look(use, id, input);
    // A commit has marked it done, and its holder stores the result a moment later, unless it has died.
    for (const ms of WAITS_FOR_RESULT_MS) {
      if (found instanceof Claim || !isCommitMark(found)) break;
      await new Promise((resolve) => setTimeout(resolve, ms));
      found = await this.look(use, id, input);
    }
    return found;
  }

  private async look(use: Use, id: string, input: unknown): Promise<Claim | StoredResult> {
    const { method, name } = use;
    const { unreadable, ...fingerprint } = fingerprintOrRefuse(input);
    const ttlMs = method.options.ttl ?? this.settings.ttl;
    const subject = { name, id, fingerprint, ttlMs };
    const claim = method.options.transactional
      ? await this.joiningClaim(method, subject)
      : new LeasedClaim(this, subject);
    const text = await claim.take();
    const record = text === undefined ? undefined : this.read(use, () => decodeRecord(text));
    // Not before the store is asked: release 0.1 ran such calls, and their duplicates need its answer.
    if (unreadable !== undefined && (!record || record.hidden !== undefined)) {
      if (!record) await claim.release();
      throw new RetryConfigError(
        `${name} cannot tell a duplicate from other input, as it was given ${unreadable}. ` +
          'Pass plain data, give the class a toJSON(), or pick what to compare with @Idempotent({ key, fingerprint }).',
      );
    }
    if (!record) return claim;
    if (!isSameInput(record, fingerprint)) {
      throw new IdempotencyError(
        'keyReused',
        'This idempotency key was used with other input. Use a new key for a new operation',
      );
    }
    if (record.state === 'running') throw inProgress();
    // The caller is held back from a repeat, as the first one was.
    if (record.unsafeWrite) beginWrite(storage.getStore(), 'recorded');
    return record;
  }

  /** What to store so that a duplicate's caller gets `result` itself. */
  toStored({ method, name }: Use, { failed, value }: Ending): StoredResult {
    try {
      return failed
        ? { state: 'threw', error: encodeError(value, method.classes) }
        : { state: 'returned', value: encodeValue(value, method.classes) };
    } catch (error) {
      this.log.report(`${name} ran, but its duplicates will get an error`, error);
      return NOT_STORED;
    }
  }

  /** Returns what the method returned, or throws what it threw. */
  repeat(use: Use, outcome: StoredResult): unknown {
    const { classes } = use.method;
    if (outcome.state === 'returned')
      return this.read(use, () => decodeValue(outcome.value, classes));
    if (outcome.state === 'threw') throw this.read(use, () => decodeError(outcome.error, classes));
    throw new IdempotencyError(
      'resultNotStored',
      'The operation with this idempotency key has already run, and its result could not be stored',
    );
  }

  /** Waits for the methods that are running now, and for the store to take their results. */
  async drain(): Promise<void> {
    const began = now();
    const ended = Promise.all(Array.from(this.active, (claim) => claim.ended));
    for (const claim of this.unsaved.values()) void claim.save();
    const leftMs = this.settings.shutdownTimeout - this.drainedForMs;
    if (leftMs > 0) await within(leftMs, ended, () => {});
    this.drainedForMs += now() - began;
  }

  async close(): Promise<void> {
    await this.drain();
    this.closed = true;
    clearTimeout(this.clearing);
    for (const { name } of this.active) {
      this.log.report(`${name} had no stored result within shutdownTimeout, so it may run again`);
    }
  }

  /** Throws unless the store can join a transaction. Resolves once it is ready to. */
  prepareToJoin(method: IdempotentMethod): Promise<JoinableRecords> {
    const { joinable } = this.settings.store as { joinable?: JoinableRecords };
    if (!joinable) {
      method.refuse(
        'transactional needs its record in the same database. Use a PostgresIdempotencyStore, or remove transactional.',
      );
    }
    return this.commands
      .send(() => runDetached(() => joinable.database.identify()))
      .then(
        () => joinable,
        (error: unknown) => {
          throw unavailable(this.log, error);
        },
      );
  }

  private async joiningClaim(method: IdempotentMethod, subject: Subject): Promise<Claim> {
    const transaction = currentTransaction(this.settings.transaction);
    const records = await this.prepareToJoin(method);
    return transaction
      ? new JoinedClaim(this, subject, records, transaction)
      : new CommittingClaim(this, subject, records);
  }

  private read<T>({ name, scope, key }: Use, decode: () => T): T {
    try {
      return decode();
    } catch (error) {
      const detail = `${recordId(name, scope, key)}: ${(error as Error).message}`;
      this.log.report(`${name} found a record that it cannot read, and left it alone`, detail);
      throw new IdempotencyError(
        'unreadableRecord',
        'The record of this idempotency key cannot be read',
      );
    }
  }

  private planClearing(): void {
    if (this.closed || !this.settings.store.clearExpired) return;
    this.clearing = setTimeout(() => void this.clearExpired(), CLEARING_INTERVAL_MS).unref();
  }

  private async clearExpired(): Promise<void> {
    try {
      await this.settings.store.clearExpired!();
    } catch (error) {
      this.log.report('Could not clear expired records', error);
    }
    this.planClearing();
  }
}

function fingerprintOrRefuse(input: unknown): ReturnType<typeof fingerprintOf> {
  try {
    return fingerprintOf(input);
  } catch (error) {
    throw error instanceof TooDeepError
      ? new IdempotencyError('inputTooDeep', error.message)
      : error;
  }
}

function inProgress(): IdempotencyError {
  return new IdempotencyError(
    'inProgress',
    'The first use of this idempotency key is still running. Try again shortly',
  );
}
