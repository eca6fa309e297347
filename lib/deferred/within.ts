/** Settles as `work` does, or as `otherwise` does once `ms` have passed. */
export function within<T>(ms: number, work: Promise<T>, otherwise: () => T): Promise<T> {
  let timer: NodeJS.Timeout;
  const late = new Promise((resolve) => (timer = setTimeout(resolve, ms))).then(otherwise);
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}
