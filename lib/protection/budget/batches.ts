// 10,000 calls at once, of which half fail, need more retries for each answer than an overloaded
// dependency can be allowed. But they add no first attempts while they retry, so their retries only
// use the rate that those have left free.

/** A few calls begin together in any busy process. Only those beyond this many are a batch. */
const CALLS_BY_CHANCE = 20;

/** Calls that began with no attempt ending between them, as those of one `Promise.all` do. */
export class Batch {
  size = 0;

  constructor(
    private readonly all: Batches,
    private readonly callsBefore: number,
  ) {}

  /** Until as many calls again have begun, and so taken its place. */
  get leavesRoom(): boolean {
    return this.all.calls - this.callsBefore < 2 * this.size;
  }
}

/** Finds the batches among a dependency's calls. It reads no clock, and a lone call allocates nothing. */
export class Batches {
  calls = 0;
  private together = 0;
  private current: Batch | undefined = undefined;

  noteCall(): Batch | undefined {
    if (++this.together > CALLS_BY_CHANCE) (this.current ??= new Batch(this, this.calls)).size++;
    this.calls++;
    return this.current;
  }

  noteAttemptEnded(): void {
    this.together = 0;
    this.current = undefined;
  }
}
