import { jest } from '@jest/globals';

// A short real limit would race with the request on a loaded machine. Tests set one of an hour,
// and ring it when the request is where they want it.

let timers: jest.Spied<typeof setTimeout>;

beforeEach(() => {
  timers = jest.spyOn(globalThis, 'setTimeout');
});

afterEach(() => {
  timers.mockRestore();
});

/** Makes the latest limit of an hour run out now. */
export function timeOut() {
  const limits = () => timers.mock.calls.filter(([, ms = 0]) => ms > 3_000_000);
  const rung = limits();
  (rung[rung.length - 1][0] as () => void)();
  // The timer was left from an earlier attempt, and has now been set for this one.
  if (limits().length > rung.length) timeOut();
}
