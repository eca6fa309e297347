// A timer for each command would take a burst for an outage: of 10,000 calls at once, the last waits
// in a pool for seconds while the server is answering all the time. So commands wait here, a window
// of them is sent, and one fails only if nothing ahead of it has been answered for the whole limit.
import { AsyncResource } from 'node:async_hooks';

/** Enough to keep a pipeline full, and few enough to pass through a small pool in a moment. */
const WINDOW = 100;
/**
 * Silence is counted in ticks of a timer, not read from the clock. A caller that blocks the event
 * loop then costs one tick, and the answers that came meanwhile are read before anything fails.
 */
const TICKS_PER_LIMIT = 20;

export class NoAnswerError extends Error {
  override readonly name = 'NoAnswerError';

  constructor(
    limitMs: number,
    /** If false, the work was never called, and never will be. */
    readonly sent: boolean,
  ) {
    super(`No answer within ${limitMs} ms`);
  }
}

interface Command {
  work: () => Promise<unknown>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
  /** The tick at which it was given, or at which one ahead of it was last answered. */
  silentSince: number;
}

/** Sends commands to one server: any number while it answers, and none for long when it does not. */
export class SendQueue {
  /** By priority. */
  private readonly backlogs: Backlog[] = [];
  /** With the place of each in the order of sending. */
  private readonly inFlight = new Map<Command, number>();
  private sentCount = 0;
  private ticks = 0;
  private answeredAt = 0;
  /** The earliest place that has been answered during this tick. */
  private earliestAnswered = Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly limitMs: number) {}

  /**
   * Calls `work` in its turn, at once if there is room, and settles as it does or with a
   * `NoAnswerError`. Each step of `priority` goes ahead of those below and has a window more, so a
   * lease's renewal is sent even while new calls fill theirs.
   */
  send<T>(work: () => Promise<T>, priority = 0): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const command: Command = { work, resolve, reject, silentSince: this.ticks };
      this.timer ??= setInterval(() => this.tick(), Math.ceil(this.limitMs / TICKS_PER_LIMIT));
      if (this.hasRoom(priority)) return this.transmit(command);
      // It would otherwise run in the async context of the caller whose answer made room.
      command.work = AsyncResource.bind(work);
      while (this.backlogs.length <= priority) this.backlogs.push(new Backlog());
      this.backlogs[priority].push(command);
    });
  }

  private hasRoom(priority: number): boolean {
    return this.inFlight.size < WINDOW * (priority + 1);
  }

  private transmit(command: Command): void {
    const place = this.sentCount++;
    command.silentSince = Math.max(command.silentSince, this.answeredAt);
    this.inFlight.set(command, place);
    const answered = (result: unknown): void => {
      this.answeredAt = this.ticks;
      this.earliestAnswered = Math.min(this.earliestAnswered, place);
      command.resolve(result);
      this.makeRoom(command);
    };
    // No sign of life: a backlog must not wait out a client's own timeout, window after window.
    const failed = (error: unknown): void => {
      command.reject(error);
      this.makeRoom(command);
    };
    try {
      command.work().then(answered, failed);
    } catch (error) {
      queueMicrotask(() => failed(error));
    }
  }

  private makeRoom(command: Command): void {
    if (this.inFlight.delete(command)) this.sendWaiting();
  }

  private sendWaiting(): void {
    for (let priority = this.backlogs.length - 1; priority >= 0; priority--) {
      const backlog = this.backlogs[priority];
      while (backlog.first && this.hasRoom(priority)) this.transmit(backlog.shift());
    }
    if (this.inFlight.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private tick(): void {
    const overdueSince = this.ticks + 1 - TICKS_PER_LIMIT;
    for (const [command, place] of this.inFlight) {
      // Answers to later commands do not count, or one on a dead connection would wait for ever.
      if (place > this.earliestAnswered) command.silentSince = this.ticks;
      if (command.silentSince > overdueSince) continue;
      this.inFlight.delete(command);
      command.reject(new NoAnswerError(this.limitMs, true));
    }
    if (this.answeredAt <= overdueSince) {
      for (const backlog of this.backlogs) {
        while (backlog.first && backlog.first.silentSince <= overdueSince) {
          backlog.shift().reject(new NoAnswerError(this.limitMs, false));
        }
      }
    }
    this.ticks++;
    this.earliestAnswered = Infinity;
    this.sendWaiting();
  }
}

/** First in, first out. `Array.shift` would move a long backlog for each command. */
class Backlog {
  private newest: Command[] = [];
  private oldestLast: Command[] = [];

  get first(): Command | undefined {
    return this.oldestLast.at(-1) ?? this.newest.at(0);
  }

  push(command: Command): void {
    this.newest.push(command);
  }

  shift(): Command {
    if (this.oldestLast.length === 0) [this.oldestLast, this.newest] = [this.newest.reverse(), []];
    return this.oldestLast.pop()!;
  }
}
