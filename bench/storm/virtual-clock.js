// Replaces the process's timers, clock and randomness, so that a minute of traffic takes as long as
// its work does and a seed always gives the same run.

const nextTurn = setImmediate;

function seededRandom(seed) {
  // Not by the step below, or each seed would give the numbers of the one before, but for the first.
  let state = Math.imul(seed, 0x632be5ab);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

export async function onVirtualTime(seed, work) {
  const timersAt = new Map();
  let time = 0;

  const schedule = (delayMs, callback, args) => {
    const timer = { run: () => callback(...args) };
    const dueAt = time + delayMs;
    if (timersAt.has(dueAt)) timersAt.get(dueAt).push(timer);
    else timersAt.set(dueAt, [timer]);
    return timer;
  };
  const clear = (timer) => timer && (timer.run = undefined);
  const real = { setTimeout, clearTimeout, setImmediate, clearImmediate, performance };
  const realRandom = Math.random;
  Object.assign(globalThis, {
    setTimeout: (callback, ms, ...args) => schedule(Math.max(1, Math.ceil(ms)), callback, args),
    setImmediate: (callback, ...args) => schedule(0, callback, args),
    clearTimeout: clear,
    clearImmediate: clear,
    performance: { now: () => time },
  });
  Math.random = seededRandom(seed);

  try {
    let done = false;
    const result = work().finally(() => (done = true));
    result.catch(() => {});
    for (await new Promise(nextTurn); !done; await new Promise(nextTurn)) {
      if (timersAt.size === 0) throw new Error('The simulation waits for something with no timer');
      while (!timersAt.has(time)) time++;
      const due = timersAt.get(time);
      timersAt.delete(time);
      for (const timer of due) timer.run?.();
    }
    return await result;
  } finally {
    Object.assign(globalThis, real);
    Math.random = realRandom;
  }
}

/** Works on both clocks, which `node:timers/promises` does not. */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
