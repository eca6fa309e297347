import { RetryConfigError } from '../../settings/setting.js';

/** Peers load at start-up, so that an app needs only the driver that it uses. */
export async function loadPeer<T>(name: string, load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (cause) {
    if (!(cause as NodeJS.ErrnoException).code?.endsWith('MODULE_NOT_FOUND')) throw cause;
    throw new RetryConfigError(
      `DeferredRetryModule needs the package '${name}'. Install it with: npm install ${name}`,
      { cause },
    );
  }
}
