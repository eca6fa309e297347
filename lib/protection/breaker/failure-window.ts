const SLICES = 10;

/** Counts recent attempts in constant memory. They are forgotten a tenth of the span at a time. */
export class FailureWindow {
  attempts = 0;
  failures = 0;
  private readonly slices: { endsAt: number; attempts: number; failures: number }[] = [];

  constructor(private readonly spanMs: number) {}

  /** A time earlier than one already seen counts as that one, so a slow attempt is never lost. */
  add(failed: boolean, time: number): void {
    const { slices, spanMs } = this;
    if (time >= (slices.at(-1)?.endsAt ?? -Infinity)) {
      slices.push({ endsAt: time + spanMs / SLICES, attempts: 0, failures: 0 });
    }
    const current = slices.at(-1)!;
    while (slices[0] !== current && slices[0].endsAt <= current.endsAt - spanMs) {
      this.attempts -= slices[0].attempts;
      this.failures -= slices.shift()!.failures;
    }
    current.attempts++;
    this.attempts++;
    current.failures += Number(failed);
    this.failures += Number(failed);
  }
}
