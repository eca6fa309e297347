import { RetryMetricsService, type MethodMetrics } from 'nestjs-retryable';
import type { Service } from './service.js';

const BAR_WIDTH = 40;

type Cell = string | number;
export type Bar = [label: string, count: number];

interface Output {
  write(text: string): unknown;
  isTTY?: boolean;
}

/** Prints what the scenes measure, and keeps the promises that were broken. */
export class Report {
  readonly broken: string[] = [];
  readonly metrics: { run: string; method: string; counts: MethodMetrics }[] = [];
  private scenes = 0;

  constructor(private readonly output: Output = process.stdout) {}

  scene(title: string): void {
    this.output.write(`\n${++this.scenes}. ${title}\n`);
  }

  say(text: string): void {
    this.output.write(`   ${text}\n`);
  }

  /** Says what is going on until `work` ends. A terminal is also shown `status`, as it changes. */
  async during<T>(text: string, work: Promise<T>, status: () => string): Promise<T> {
    this.say(`${text} ...`);
    if (!this.output.isTTY) return work;
    const ticker = setInterval(() => this.output.write(`\r\x1b[K     ${status()}`), 100);
    try {
      return await work;
    } finally {
      clearInterval(ticker);
      this.output.write('\r\x1b[K');
    }
  }

  /** `full` is the count that fills the width, so that two tables can share a scale. */
  bars(heading: string, bars: Bar[], full = Math.max(1, ...bars.map(([, count]) => count))): void {
    const bar = (count: number): string => '█'.repeat(Math.ceil((count / full) * BAR_WIDTH));
    this.table([
      [heading, '', ''],
      ...bars.map(([label, count]) => [`  ${label}`, count, bar(count)]),
    ]);
  }

  /** A column of numbers is aligned to the right. */
  table(rows: Cell[][]): void {
    const texts = rows.map((row) => row.map((cell) => cell.toLocaleString('en-US')));
    this.output.write('\n');
    for (const row of texts) {
      const cells = row.map((text, column) => {
        const width = Math.max(...texts.map((each) => each[column].length));
        return typeof rows.at(-1)![column] === 'number' ? text.padStart(width) : text.padEnd(width);
      });
      this.say(cells.join('  ').trimEnd());
    }
    this.output.write('\n');
  }

  check(promise: string, kept: boolean): void {
    this.say(`${kept ? '✓' : '✗ BROKEN:'} ${promise}`);
    if (!kept) this.broken.push(promise);
  }

  /** Reads a service's RetryMetricsService, for the scene that shows them. */
  keepMetrics(run: string, { app, name }: Service): void {
    for (const [method, counts] of Object.entries(
      app.get(RetryMetricsService).snapshot().methods,
    )) {
      if (counts.calls > 0) this.metrics.push({ run: `${run}, ${name}`, method, counts });
    }
  }
}
