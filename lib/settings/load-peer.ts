import { RetryConfigError } from './setting.js';

/** Optional peers load at start-up, so that an app needs only those that it uses. */
export async function loadPeer<T>(user: string, name: string, load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (cause) {
    if (!(cause as NodeJS.ErrnoException).code?.endsWith('MODULE_NOT_FOUND')) throw cause;
    throw new RetryConfigError(
      `${user} needs the package '${name}'. Install it with: npm install ${name}`,
      { cause },
    );
  }
}
