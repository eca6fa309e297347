import { setImmediate as turn } from 'node:timers/promises';
import { getHeapSpaceStatistics } from 'node:v8';

export const kilobytes = (bytes) => `${Math.round(bytes / 1024).toLocaleString('en')} KB`;

/** Bytes that survive a full collection, less machine code, which grows as the JIT works. */
export function liveBytes() {
  globalThis.gc();
  return getHeapSpaceStatistics()
    .filter((space) => !space.space_name.startsWith('code'))
    .reduce((sum, space) => sum + space.space_used_size, 0);
}

/** The same, once finalizers have run: fetch frees its requests through them. */
export async function settledBytes() {
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc();
    await turn();
  }
  return liveBytes();
}
