// Processes that share no memory must agree on who runs a method. A store settles that with one
// atomic compare-and-set on text that it never needs to understand.

export interface IdempotencyStore {
  /**
   * In one atomic step: if `id` has a live record other than `claim`, returns it and changes
   * nothing. Otherwise stores `record` for `ttlMs` (whole milliseconds) and returns undefined.
   */
  put(id: string, claim: string, record: string, ttlMs: number): Promise<string | undefined>;
  /** In one atomic step: deletes the record of `id` if it is `claim`. */
  remove(id: string, claim: string): Promise<void>;
  /** For a store whose records do not vanish by themselves. Called once a minute. */
  clearExpired?(): Promise<void>;
}
