/** A number from 0 up to 1 that is always the same for one seed, call and attempt. */
export function chance(seed: number, call: number, attempt: number = 0): number {
  let bits = Math.imul(seed, 0x632be5ab) + Math.imul(call * 16 + attempt, 0x9e3779b9);
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
}

/** How many of `calls` plain retry loses: those whose every attempt fails. */
export function lostByPlainRetry(
  calls: number[],
  fails: (call: number, attempt: number) => boolean,
): number {
  return calls.filter((call) => [1, 2, 3].every((attempt) => fails(call, attempt))).length;
}
