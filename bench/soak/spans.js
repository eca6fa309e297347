/** Redis's clock and this process's may drift apart by this much within a span. */
const DRIFT_MS = 1;

/**
 * The most starts that were certainly within one span. A process can be held up between the library's
 * decision and the method's first line, so each start is known only as `{ after, before }`. They come
 * in the order of `before`.
 */
export function mostInSpan(starts, spanMs) {
  let most = 0;
  for (const [last, { before }] of starts.entries()) {
    const opens = before - spanMs + DRIFT_MS;
    let count = 0;
    for (let at = last; at >= 0 && starts[at].before > opens; at--) {
      if (starts[at].after > opens) count++;
    }
    most = Math.max(most, count);
  }
  return most;
}
