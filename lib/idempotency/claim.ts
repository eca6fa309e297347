import { storage } from '../engine/scope.js';
import { now } from '../time/clock.js';
import { within } from '../time/within.js';
import type { FaultLog } from './fault-log.js';
import { encodeClaim, encodeOutcome, type Outcome } from './record.js';
import type { IdempotencyStore } from './stores/idempotency-store.js';

const RENEWALS_PER_LEASE = 3;
const MOST_MS_BETWEEN_SAVES = 1000;

/** What the claims of one app share. */
export interface ClaimHost {
  readonly store: IdempotencyStore;
  readonly leaseMs: number;
  readonly storeTimeoutMs: number;
  readonly log: FaultLog;
  /** Every claim, from its taking until the store has had its last word. */
  readonly active: Set<Claim>;
  /** By id, the claims whose method has run and whose outcome the store has not yet taken. */
  readonly unsaved: Map<string, Claim>;
  closed: boolean;
}

/** The right to run a method for one record: taken, renewed, then finished or released. */
export class Claim {
  /** Another holder may be running the method. */
  onLost: (() => void) | undefined;
  private announceEnd!: () => void;
  readonly ended = new Promise<void>((resolve) => (this.announceEnd = resolve));
  private readonly text: string;
  private heldUntil = 0;
  private renewals: NodeJS.Timeout | undefined;
  private renewal: Promise<void> | undefined;
  private expiry: NodeJS.Timeout | undefined;
  private nextSave: NodeJS.Timeout | undefined;
  private result: { record: string; wantedUntil: number } | undefined;

  constructor(
    private readonly host: ClaimHost,
    readonly name: string,
    readonly id: string,
    private readonly fingerprint: string,
    private readonly ttlMs: number,
  ) {
    this.text = encodeClaim(fingerprint);
  }

  /** Resolves with the record that stands in the way, if one does. */
  async take(): Promise<string | undefined> {
    const { leaseMs, storeTimeoutMs } = this.host;
    const renewalMs = Math.floor(leaseMs / RENEWALS_PER_LEASE);
    this.host.active.add(this);
    this.heldUntil = now() + leaseMs;
    const sent = this.put(this.text, leaseMs);
    try {
      // After a later answer, the lease could pass to another holder before its first renewal.
      const other = await this.inTime(sent, Math.min(storeTimeoutMs, leaseMs - renewalMs));
      if (other === undefined) {
        const renew = (): void => void (this.renewal ??= this.renew());
        this.renewals = setInterval(renew, renewalMs).unref();
      } else {
        this.end();
      }
      return other;
    } catch (error) {
      this.end();
      // The write may have landed, or may yet, and would block retries for a whole lease.
      const undo = (): Promise<void> => this.remove();
      sent.then(undo, undo).catch(() => {});
      throw error;
    }
  }

  /** Resolves after the first try, whatever came of it. A failed write is retried meanwhile. */
  finish(outcome: Outcome): Promise<void> {
    this.onLost = undefined;
    const record = encodeOutcome(this.fingerprint, outcome);
    this.result = { record, wantedUntil: now() + this.ttlMs };
    this.host.unsaved.set(this.id, this);
    return this.save();
  }

  async save(): Promise<void> {
    const { leaseMs } = this.host;
    const { record, wantedUntil } = this.result!;
    clearTimeout(this.nextSave);
    try {
      const other = await this.inTime(this.put(record, this.ttlMs));
      if (other !== undefined && other !== record) {
        this.report('finished after another holder took its key, so it may have run twice');
      }
    } catch (error) {
      if (!this.host.closed && now() < wantedUntil) {
        this.report('could not store a result, and keeps trying', error);
        const wait = Math.min(MOST_MS_BETWEEN_SAVES, leaseMs / RENEWALS_PER_LEASE);
        this.nextSave = setTimeout(() => void this.save(), wait).unref();
        return;
      }
      this.report('gave up storing a result, so a duplicate will run it again', error);
    }
    this.stop();
    this.end();
  }

  /** Frees the key for a retry. Never rejects: at worst the lease runs out. */
  async release(): Promise<void> {
    this.stop();
    // A renewal that landed afterwards would take the key again.
    await this.renewal;
    try {
      await this.inTime(this.remove());
    } catch (error) {
      this.report('could not release a key, which stays taken until its lease ends', error);
    }
    this.end();
  }

  /** Goes on after the lease has run out, since a method may ignore its signal. */
  private async renew(): Promise<void> {
    const { leaseMs } = this.host;
    const sentAt = now();
    this.expiry ??= setTimeout(() => this.lose(), Math.max(0, this.heldUntil - sentAt)).unref();
    try {
      const other = await this.inTime(this.put(this.text, leaseMs));
      clearTimeout(this.expiry);
      this.expiry = undefined;
      if (other === undefined) {
        this.heldUntil = sentAt + leaseMs;
      } else {
        clearInterval(this.renewals);
        this.lose();
      }
    } catch (error) {
      this.report('could not renew a lease', error);
    }
    this.renewal = undefined;
  }

  private lose(): void {
    const { onLost } = this;
    if (!onLost) return;
    this.onLost = undefined;
    this.report('lost its lease while it ran, so its signal is aborted');
    onLost();
  }

  private stop(): void {
    this.onLost = undefined;
    clearInterval(this.renewals);
    clearTimeout(this.expiry);
    const { unsaved } = this.host;
    if (unsaved.get(this.id) === this) unsaved.delete(this.id);
  }

  private end(): void {
    this.host.active.delete(this);
    this.announceEnd();
  }

  // Outside any scope, so that a store that speaks HTTP is bound by no caller's deadline.
  private async put(record: string, ttlMs: number): Promise<string | undefined> {
    return storage.run(undefined, () => this.host.store.put(this.id, this.text, record, ttlMs));
  }

  private async remove(): Promise<void> {
    return storage.run(undefined, () => this.host.store.remove(this.id, this.text));
  }

  private inTime<T>(operation: Promise<T>, ms = this.host.storeTimeoutMs): Promise<T> {
    return within(ms, operation, () => {
      throw new Error(`no answer within ${ms} ms`);
    });
  }

  private report(fault: string, detail?: unknown): void {
    this.host.log.report(`${this.name} ${fault}`, detail);
  }
}
