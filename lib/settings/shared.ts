/** One value for the whole process, even when the ESM and CommonJS builds are both loaded. */
export function shared<T>(name: string, create: () => T): T {
  const holder = globalThis as unknown as Record<symbol, T>;
  return (holder[Symbol.for(`nestjs-retryable.${name}`)] ??= create());
}
