const SLICES = 10;

interface Slice {
  readonly endsAt: number;
  attempts: number;
  failures: number;
}

/** Counts recent attempts in constant memory. They are forgotten a tenth of the span at a time. */
export class FailureWindow {
  private current: Slice = { endsAt: -Infinity, attempts: 0, failures: 0 };
  private slices: Slice[] = [];

  constructor(private readonly spanMs: number) {}

  /** A time earlier than one already seen counts as that one, so a slow attempt is never lost. */
  add(failed: boolean, time: number): void {
    if (time >= this.current.endsAt) this.startSlice(time);
    this.current.attempts++;
    if (failed) this.current.failures++;
  }

  totals(): { attempts: number; failures: number } {
    const totals = { attempts: 0, failures: 0 };
    for (const { attempts, failures } of this.slices) {
      totals.attempts += attempts;
      totals.failures += failures;
    }
    return totals;
  }

  private startSlice(time: number): void {
    this.current = { endsAt: time + this.spanMs / SLICES, attempts: 0, failures: 0 };
    const oldest = this.current.endsAt - this.spanMs;
    this.slices = [...this.slices.filter(({ endsAt }) => endsAt > oldest), this.current];
  }
}
