import { readOptions } from '../../settings/read-options.js';
import { wholeNumberReader, type Numeric } from '../../settings/readers.js';
import { Setting } from '../../settings/setting.js';
import { now } from '../../time/clock.js';
import type { IdempotencyStore } from './idempotency-store.js';

export interface MemoryIdempotencyStoreOptions {
  /** Bytes of records from which new keys are refused. Default: 128 MB. */
  maxBytes?: Numeric;
}

interface Entry {
  record: string;
  expiresAt: number;
  bytes: number;
}

const DEFAULT_MAX_BYTES = 128 * 1024 * 1024;
/** The id, the entry and its place in the map. */
const BYTES_PER_ENTRY = 200;
/** A sweep reads every record, so a full store must not make one for each request. */
const LEAST_MS_BETWEEN_SWEEPS = 1000;

/** For one process. Records are lost when it ends. */
export class MemoryIdempotencyStore implements IdempotencyStore {
  private readonly entries = new Map<string, Entry>();
  private readonly maxBytes: number;
  private bytes = 0;
  private sweptAt = -Infinity;

  constructor(options: MemoryIdempotencyStoreOptions = {}) {
    const { maxBytes = DEFAULT_MAX_BYTES } = readOptions(
      options,
      new Setting('MemoryIdempotencyStore'),
      { maxBytes: wholeNumberReader(1) },
    );
    this.maxBytes = maxBytes;
  }

  async put(id: string, claim: string, record: string, ttlMs: number): Promise<string | undefined> {
    const time = now();
    const entry = this.entries.get(id);
    // A method that has begun may always store its result.
    if (!entry) this.requireRoom(time);
    else if (entry.expiresAt > time && entry.record !== claim) return entry.record;
    const bytes = Buffer.byteLength(record) + BYTES_PER_ENTRY;
    this.bytes += bytes - (entry?.bytes ?? 0);
    this.entries.set(id, { record, expiresAt: time + ttlMs, bytes });
    return undefined;
  }

  async remove(id: string, claim: string): Promise<void> {
    const entry = this.entries.get(id);
    if (entry?.record === claim) this.delete(id, entry);
  }

  async clearExpired(): Promise<void> {
    this.sweep(now());
  }

  private requireRoom(time: number): void {
    if (this.bytes < this.maxBytes) return;
    if (time - this.sweptAt >= LEAST_MS_BETWEEN_SWEEPS) this.sweep(time);
    if (this.bytes < this.maxBytes) return;
    throw new Error(
      `MemoryIdempotencyStore is full (${this.maxBytes} bytes). ` +
        'Raise maxBytes, shorten ttl, or use the Redis or PostgreSQL store.',
    );
  }

  private sweep(time: number): void {
    this.sweptAt = time;
    for (const [id, entry] of this.entries) {
      if (entry.expiresAt <= time) this.delete(id, entry);
    }
  }

  private delete(id: string, entry: Entry): void {
    this.entries.delete(id);
    this.bytes -= entry.bytes;
  }
}
