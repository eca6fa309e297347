/** A response whose body holds a connection until someone reads it. */
export interface OpenResponse {
  listedIn: Set<OpenResponse> | undefined;
  /** Frees the connection, unless the body is being read. Must not throw. */
  release(): void;
}

const MOST_TARGETS = 100;

/** What the requests of a call's attempts have left behind, for a retry to deal with. */
export class Leftovers {
  /** A request had a body, which may have been a stream. */
  hasUploaded = false;
  /** A retry was about to send a stream that an earlier attempt had read. */
  spentBody = false;
  /** A request was given it when it had already aborted. */
  abortedSignal: AbortSignal | undefined = undefined;
  /** The method and URL of each request whose body had no stated length. */
  readonly streamedTo = new Set<string>();
  private readonly responses = new Set<OpenResponse>();

  noteStreamedTo(target: string): void {
    if (this.streamedTo.size < MOST_TARGETS) this.streamedTo.add(target);
  }

  list(response: OpenResponse): void {
    response.listedIn = this.responses.add(response);
  }

  releaseResponses(): void {
    for (const response of this.responses) response.release();
  }

  /** The call has finished, and the one around it may yet repeat its work. */
  handTo(outer: Leftovers | undefined): void {
    if (!outer) return;
    outer.hasUploaded ||= this.hasUploaded;
    for (const target of this.streamedTo) outer.noteStreamedTo(target);
    for (const response of this.responses) outer.list(response);
  }
}
