/** A response whose body holds a connection until someone reads it. */
export interface OpenResponse {
  /** Frees the connection, unless the body is being read. Must not throw. */
  release(): void;
}

/** What the requests of a call's attempts have left behind. */
export class Leftovers {
  readonly responses = new Set<OpenResponse>();
  /** The method and path of each request that had a body, which may have been a stream. */
  readonly uploads = new Set<string>();

  /** A retry was about to send a stream that an earlier attempt had read. */
  spentBody = false;

  refuseSpentBody(retry: { abort(aborted: { cause: 'cancelled'; reason: unknown }): void }): void {
    this.spentBody = true;
    const reason = new Error('This request was not sent: an earlier attempt has read its body');
    retry.abort({ cause: 'cancelled', reason });
  }

  releaseResponses(): void {
    for (const response of this.responses) response.release();
  }
}
