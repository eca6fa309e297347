/** Settles as `work` does or, if that takes longer than `ms`, as `otherwise` does. */
export function within<T, U>(ms: number, work: Promise<T>, otherwise: () => U): Promise<T | U> {
  // Promise.race would make twice as many promises, which shows beside a fast store.
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(Promise.resolve().then(otherwise)), ms);
    work.then(resolve, reject).then(() => clearTimeout(timer), reject);
  });
}
