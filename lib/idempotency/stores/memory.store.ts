import { readOptions } from '../../settings/read-options.js';
import { wholeNumberReader, type Numeric } from '../../settings/readers.js';
import { Setting } from '../../settings/setting.js';
import { now } from '../../time/clock.js';
import type { IdempotencyStore } from './idempotency-store.js';

export interface MemoryIdempotencyStoreOptions {
  /**
   * Bytes of records from which new keys are refused; no live record is evicted. A record counts as its
   * size in UTF-8 and about 250 bytes. Default: 128 MB.
   */
  maxBytes?: Numeric;
}

interface Entry {
  /** Packed. */
  record: string;
  expiresAt: number;
  bytes: number;
}

const DEFAULT_MAX_BYTES = 128 * 1024 * 1024;
/** The entry, the headers of its strings, and its place in a map that has just doubled. */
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
    const key = pack(id);
    const entry = this.entries.get(key);
    // A method that has begun may always store its result.
    if (!entry || entry.record !== pack(claim)) {
      if (entry && entry.expiresAt > time) return unpack(entry.record);
      this.delete(key);
      this.requireRoom(time);
    }
    const packed = pack(record);
    const bytes = key.length + packed.length + BYTES_PER_ENTRY;
    this.bytes += bytes - (this.entries.get(key)?.bytes ?? 0);
    this.entries.set(key, { record: packed, expiresAt: time + ttlMs, bytes });
    return undefined;
  }

  async remove(id: string, claim: string): Promise<void> {
    const key = pack(id);
    if (this.entries.get(key)?.record === pack(claim)) this.delete(key);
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
    for (const [key, entry] of this.entries) {
      if (entry.expiresAt <= time) this.delete(key);
    }
  }

  private delete(key: string): void {
    this.bytes -= this.entries.get(key)?.bytes ?? 0;
    this.entries.delete(key);
  }
}

/**
 * A copy in UTF-8 that takes one byte of heap for each character. The string as it was given may take
 * far more: one `€` doubles all of it, a slice keeps its parent, and a concatenation its parts.
 */
function pack(text: string): string {
  return Buffer.from(text).toString('latin1');
}

function unpack(packed: string): string {
  return Buffer.from(packed, 'latin1').toString();
}
