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

  constructor(
    /** Ends an attempt that would send what an earlier one has used up. */
    readonly refuseSpentBody: (attempt: object) => void,
  ) {}

  releaseResponses(): void {
    for (const response of this.responses) response.release();
  }
}
