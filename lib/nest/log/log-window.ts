import { AsyncResource } from 'node:async_hooks';
import timers from 'node:timers';
import { shared } from '../../settings/shared.js';
import { now } from '../../time/clock.js';

export const WINDOW_SECONDS = 5;

/** Windows that hold something back. Their timers do not keep the process alive, so its exit ends them. */
function holding(): Set<LogWindow> {
  return shared('log-windows', () => {
    const windows = new Set<LogWindow>();
    process.once('exit', () => windows.forEach((window) => window.end()));
    return windows;
  });
}

/** The span of time over which lines are rationed. It needs a timer only while it holds some back. */
export class LogWindow {
  private endsAt = -Infinity;
  private timer: NodeJS.Timeout | undefined = undefined;
  /** A summary belongs to no request, so a logger that reads async context must find none. */
  private readonly context = new AsyncResource('RetryableLog');

  constructor(private readonly summarize: () => void) {}

  /** Starts the next window if this one is over. */
  advance(): void {
    const time = now();
    if (time < this.endsAt) return;
    this.end();
    this.endsAt = time + WINDOW_SECONDS * 1000;
  }

  /** Makes sure that the window ends even if nothing more happens. */
  endInTime(): void {
    if (this.timer) return;
    // Not the global function: a test's fake timers should neither count this timer nor run it.
    this.timer = timers.setTimeout(() => this.end(), Math.max(0, this.endsAt - now())).unref();
    holding().add(this);
  }

  end(): void {
    if (this.timer) holding().delete(this);
    timers.clearTimeout(this.timer);
    this.timer = undefined;
    this.endsAt = -Infinity;
    try {
      this.context.runInAsyncScope(this.summarize);
    } catch {
      // From a timer, a broken logger's error would end the process.
    }
  }
}
