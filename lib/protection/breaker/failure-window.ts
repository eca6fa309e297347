const SLICES = 10;

interface Slice {
  endsAt: number;
  attempts: number;
  failures: number;
}

/**
 * Counts recent attempts in bounded memory. They are forgotten a tenth of the span at a time. But calls that come
 * slowly would never fill the span, so older slices make up `minimumCalls`, each as a single attempt.
 */
export class FailureWindow {
  attempts = 0;
  failures = 0;
  private readonly slices: Slice[] = [];
  /** The first this many slices are older than the span. */
  private old = 0;

  constructor(public settings: { window: number; minimumCalls: number }) {}

  /** A time earlier than one already seen counts as that one, so a slow attempt is never lost. */
  add(failed: boolean, time: number): void {
    const { slices } = this;
    const { window: spanMs, minimumCalls } = this.settings;
    if (time >= (slices.at(-1)?.endsAt ?? -Infinity)) {
      slices.push({ endsAt: time + spanMs / SLICES, attempts: 0, failures: 0 });
    }
    const current = slices.at(-1)!;
    this.set(current, current.attempts + 1, current.failures + Number(failed));
    for (; slices[this.old].endsAt <= current.endsAt - spanMs; this.old++) {
      const slice = slices[this.old];
      this.set(slice, 1, Math.round(slice.failures / slice.attempts));
    }
    for (; this.old > 0 && this.attempts > minimumCalls; this.old--)
      this.set(slices.shift()!, 0, 0);
  }

  private set(slice: Slice, attempts: number, failures: number): void {
    this.attempts += attempts - slice.attempts;
    this.failures += failures - slice.failures;
    slice.attempts = attempts;
    slice.failures = failures;
  }
}
