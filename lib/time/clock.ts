/** Monotonic milliseconds. Looked up on each use, so that a test's fake timers apply. */
export function now(): number {
  return performance.now();
}
