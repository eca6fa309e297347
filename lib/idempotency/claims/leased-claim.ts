import { runDetached } from '../../context/detached.js';
import type { FaultLog } from '../../metrics/fault-log.js';
import { now } from '../../time/clock.js';
import type { SendQueue } from '../../time/send-queue.js';
import type { IdempotencySettings } from '../idempotency.options.js';
import { encodeClaim, encodeResult, type StoredResult } from '../record.js';
import { Claim, unavailable, type Subject } from './claim.js';

const RENEWALS_PER_LEASE = 3;
const MOST_MS_BETWEEN_SAVES = 1000;
/** A lease that lapses lets a method run twice, whereas a new call only waits. */
const PRIORITY = { take: 0, finish: 1, renew: 2 };

/** After a later answer, a lease could pass to another holder before its first renewal. */
export function latestAnswerMs(leaseMs: number): number {
  return leaseMs - Math.floor(leaseMs / RENEWALS_PER_LEASE);
}

/** What the claims of one app share. */
export interface ClaimHost {
  readonly settings: IdempotencySettings;
  readonly commands: SendQueue;
  readonly log: FaultLog;
  /** Every claim, from its taking until the store has had its last word. */
  readonly active: Set<LeasedClaim>;
  /** By id, the claims whose method has run and whose outcome the store has not yet taken. */
  readonly unsaved: Map<string, LeasedClaim>;
  closed: boolean;
}

/** A claim that others can see at once, and that lasts for as long as its lease is renewed. */
export class LeasedClaim extends Claim {
  private announceEnd!: () => void;
  readonly ended = new Promise<void>((resolve) => (this.announceEnd = resolve));
  protected readonly text: string;
  private leaseEndsAt = 0;
  private renewals: NodeJS.Timeout | undefined;
  private renewal: Promise<void> | undefined;
  private expiry: NodeJS.Timeout | undefined;
  private nextSave: NodeJS.Timeout | undefined;
  private saveIsQueued = false;
  private result: { record: string; wantedUntil: number } | undefined;

  constructor(
    protected readonly host: ClaimHost,
    subject: Subject,
  ) {
    super(subject);
    this.text = encodeClaim(subject.fingerprint);
  }

  async take(): Promise<string | undefined> {
    const { settings, commands } = this.host;
    let sent: Promise<string | undefined> | undefined;
    const send = (): Promise<string | undefined> => {
      this.leaseEndsAt = now() + settings.lease;
      return (sent = this.put(this.text, settings.lease));
    };
    this.host.active.add(this);
    try {
      // A burst can hold up a sound store's answer until little of the lease is left. Ask again.
      for (const priority of [PRIORITY.take, PRIORITY.renew]) {
        const other = await commands.send(send, priority);
        if (other !== undefined) {
          this.end();
          return other;
        }
        const renewalMs = settings.lease - latestAnswerMs(settings.lease);
        if (this.leaseEndsAt - now() < renewalMs) continue;
        this.renewals = setInterval(() => this.renewIfUseful(), renewalMs).unref();
        return undefined;
      }
      throw new Error(`Its answers come too late for a lease of ${settings.lease} ms`);
    } catch (error) {
      this.end();
      // The write may have landed, or may yet, and would block retries for a whole lease.
      const undo = (): Promise<void> => this.remove();
      sent?.then(undo, undo).catch(() => {});
      throw unavailable(this.host.log, error);
    }
  }

  /** Resolves after the first try, whatever came of it. A failed write is retried meanwhile. */
  finish(outcome: StoredResult): Promise<void> {
    this.onLost = undefined;
    const record = encodeResult(this.fingerprint, outcome);
    this.result = { record, wantedUntil: now() + this.ttlMs };
    this.host.unsaved.set(this.id, this);
    return this.save();
  }

  async save(): Promise<void> {
    if (this.saveIsQueued) return;
    const { settings, commands } = this.host;
    const { record, wantedUntil } = this.result!;
    const send = (): Promise<string | undefined> => {
      this.saveIsQueued = false;
      return this.put(record, this.ttlMs);
    };
    clearTimeout(this.nextSave);
    this.saveIsQueued = true;
    try {
      const other = await commands.send(send, PRIORITY.finish);
      if (other !== undefined && other !== record) {
        this.report('finished after another holder took its key, so it may have run twice');
      }
    } catch (error) {
      this.saveIsQueued = false;
      if (!this.host.closed && now() < wantedUntil) {
        this.report('could not store a result, and keeps trying', error);
        const wait = Math.min(MOST_MS_BETWEEN_SAVES, settings.lease / RENEWALS_PER_LEASE);
        this.nextSave = setTimeout(() => void this.save(), wait).unref();
        return;
      }
      this.report('gave up storing a result, so a duplicate will run it again', error);
    }
    this.stop();
    this.end();
  }

  /** At worst the lease runs out. */
  async release(): Promise<void> {
    this.stop();
    // A renewal that landed afterwards would take the key again.
    await this.renewal;
    try {
      await this.host.commands.send(() => this.remove(), PRIORITY.finish);
    } catch (error) {
      this.report('could not release a key, which stays taken until its lease ends', error);
    }
    this.end();
  }

  /** Renewals go first, so those of finished methods could keep their results from being sent. */
  private renewIfUseful(): void {
    if (!this.saveIsQueued) this.renewal ??= this.renew();
  }

  /** Goes on after the lease has run out, since a method may ignore its signal. */
  private async renew(): Promise<void> {
    const { settings, commands } = this.host;
    let sentAt = now();
    const send = (): Promise<string | undefined> => {
      sentAt = now();
      return this.put(this.text, settings.lease);
    };
    this.expiry ??= setTimeout(() => this.lose(), Math.max(0, this.leaseEndsAt - sentAt)).unref();
    try {
      const other = await commands.send(send, PRIORITY.renew);
      clearTimeout(this.expiry);
      this.expiry = undefined;
      if (other === undefined) {
        this.leaseEndsAt = sentAt + settings.lease;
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

  // Outside any scope, so that the store's write is no call's, and bound by no caller's deadline.
  protected async put(
    record: string,
    ttlMs: number,
    id: string = this.id,
  ): Promise<string | undefined> {
    return runDetached(() => this.host.settings.store.put(id, this.text, record, ttlMs));
  }

  protected async remove(id: string = this.id): Promise<void> {
    return runDetached(() => this.host.settings.store.remove(id, this.text));
  }

  private report(fault: string, detail?: unknown): void {
    this.host.log.report(`${this.name} ${fault}`, detail);
  }
}
