/** For the answer of a user's function that must be synchronous: a promise would read as true. */
export function refusePromise<T>(answer: T, name = 'The function'): T {
  if (typeof (answer as PromiseLike<unknown> | undefined)?.then !== 'function') return answer;
  Promise.resolve(answer).catch(() => {});
  throw new TypeError(`${name} returned a promise, but it must be synchronous.`);
}
