const MOST_REQUESTS = 100;

/** Counts the requests that a client which retries by itself sends again within one attempt. */
export class Resends {
  /** The tries of the call's earlier attempts, beyond one for each. */
  extraTries = 0;
  /** For each request that is failing, how often in a row. */
  private readonly failures = new Map<string, number>();
  private lastFailed = '';

  /** How often `request` will have been sent, if it is sent now. */
  tryNumber(request: () => string): number {
    return this.failures.size === 0 ? 1 : (this.failures.get(request()) ?? 0) + 1;
  }

  failed(request: string, tryNumber: number): void {
    this.lastFailed = request;
    if (tryNumber > 1 || this.failures.size < MOST_REQUESTS) this.failures.set(request, tryNumber);
  }

  /** Tries that came to an end are not what has failed the attempt. */
  answered(request: string): void {
    this.failures.delete(request);
  }

  /** Only the last request to fail counts: the method has got over the others. */
  attemptFailed(): void {
    this.extraTries += (this.failures.get(this.lastFailed) ?? 1) - 1;
    this.failures.clear();
  }
}
