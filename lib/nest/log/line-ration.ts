import type { Logger } from '@nestjs/common';
import type { DeadLetterReason } from '../../metrics/events.js';
import { WINDOW_SECONDS } from './log-window.js';
import { pointerTo } from './pointer.js';

const MOST_LINES = 5;
const MOST_LINES_PER_SUBJECT = 3;
const MOST_SUMMARIES = 2;
/** Further subjects in one window are counted by kind only. */
const MOST_SUBJECTS = 1000;

export interface Line {
  level: 'log' | 'warn' | 'error';
  /** What a summary calls a number of such lines. */
  kind: string;
  /** The method or dependency. */
  subject: string;
  /** Why the call stopped, if the line is about one that did. */
  reason?: DeadLetterReason;
  /** Called only if the line is written. */
  text(): string;
}

interface Tally {
  written: number;
  hidden: number;
  latest: Line;
}

function inFull(line: Line, note: string = ''): string {
  const text = line.text() + note;
  return line.reason ? `${text}. ${pointerTo(line.reason)}` : text;
}

/** Writes the first few lines of a window, and counts the others for its end. */
export class LineRation {
  private written = 0;
  private readonly tallies = new Map<string, Tally>();
  private readonly hiddenByKind = new Map<string, number>();

  constructor(
    private readonly logger: Logger,
    private readonly summaryLevel: Line['level'],
  ) {}

  /** False if the line is not shown. */
  write(line: Line): boolean {
    const tally = this.tallyOf(line);
    if (tally && this.written < MOST_LINES && tally.written < MOST_LINES_PER_SUBJECT) {
      this.written++;
      tally.written++;
      this.logger[line.level](inFull(line));
      return true;
    }
    if (tally) {
      tally.hidden++;
      tally.latest = line;
    }
    this.hiddenByKind.set(line.kind, (this.hiddenByKind.get(line.kind) ?? 0) + 1);
    return false;
  }

  /** Accounts for every line that was not shown, and starts afresh. */
  summarize(): void {
    const rest = new Map(this.hiddenByKind);
    const busiest = [...this.tallies.values()]
      .filter(({ hidden }) => hidden > 0)
      .sort((a, b) => b.hidden - a.hidden)
      .slice(0, MOST_SUMMARIES);
    this.written = 0;
    this.tallies.clear();
    this.hiddenByKind.clear();

    const log = (text: string): void => this.logger[this.summaryLevel](text);
    const span = `in the last ${WINDOW_SECONDS} s`;
    for (const { hidden, latest } of busiest) {
      rest.set(latest.kind, rest.get(latest.kind)! - hidden);
      log(inFull(latest, ` [the latest of ${hidden} not shown ${span}]`));
    }
    const counts = [...rest].filter(([, hidden]) => hidden > 0);
    if (counts.length === 0) return;
    log(
      `Also not shown ${span}: ${counts.map(([kind, hidden]) => `${kind}: ${hidden}`).join(', ')}`,
    );
  }

  private tallyOf(line: Line): Tally | undefined {
    const key = `${line.kind} ${line.subject}`;
    if (!this.tallies.has(key) && this.tallies.size < MOST_SUBJECTS) {
      this.tallies.set(key, { written: 0, hidden: 0, latest: line });
    }
    return this.tallies.get(key);
  }
}
