import { ArgumentKeys } from './keys/argument-keys.js';
import type { Resends } from './resends.js';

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
  /** A retry was about to send a stream that an earlier attempt had read, or a write with a new key. */
  refusedRetry: 'spentStream' | 'unsafeWrite' | undefined = undefined;
  /** Those that do not count toward `maxAttempts`, since their supervisor has excused them. */
  excusedAttempts = 0;
  /** How often it was held back with no line to wait in. */
  looks = 0;
  /** A request was given it when it had already aborted. */
  abortedSignal: AbortSignal | undefined = undefined;
  /** That of the attempt's latest request to get no response, or one that is worth a retry. */
  failedUrl: string | undefined = undefined;
  /** The method and URL of each request whose body had no stated length. */
  readonly streamedTo = new Set<string>();
  private readonly responses = new Set<OpenResponse>();
  private ownKeys: ArgumentKeys | undefined = undefined;
  resends: Resends | undefined = undefined;
  private retrySteps: (() => void)[] | undefined = undefined;

  get keys(): ArgumentKeys {
    return (this.ownKeys ??= new ArgumentKeys());
  }

  /** `step` runs when this call, or one around it, starts another attempt. */
  onRetry(step: () => void): void {
    (this.retrySteps ??= []).push(step);
  }

  /** The latest step first. */
  retrying(): void {
    this.failedUrl = undefined;
    while (this.retrySteps?.length) this.retrySteps.pop()!();
  }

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
    for (const step of this.retrySteps ?? []) outer.onRetry(step);
  }
}
