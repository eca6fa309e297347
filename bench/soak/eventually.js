import { setTimeout as sleep } from 'node:timers/promises';

/** Only a run that fails waits this long, so it can be generous to a busy machine. */
export const PATIENCE_MS = 90_000;

/** Whether `holds` came true in time. */
export async function eventually(holds) {
  const givesUpAt = performance.now() + PATIENCE_MS;
  while (!(await holds())) {
    if (performance.now() > givesUpAt) return false;
    await sleep(50);
  }
  return true;
}
