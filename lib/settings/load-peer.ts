import satisfies from 'semver/functions/satisfies.js';
import { RetryConfigError } from './setting.js';

export interface LeastVersion {
  /** The oldest release that works, such as `'8.6.0'`. */
  least: string;
  /** Imports the peer's package.json, which a bundle then carries along with the peer. */
  manifest: () => Promise<{ default: { version: string } }>;
}

/**
 * Loads an optional peer at start-up, so that an app needs only those that it uses. Throws a
 * `RetryConfigError` that begins with `user` if the peer is missing or too old. The check is made here,
 * since a range in `peerDependencies` would block the install in apps that never load the peer.
 *
 * Write both imports with literal names, in the entry point that needs the peer: a bundler follows
 * only literals, and takes in all that an entry point names. They need no `try`, as the build marks
 * every `import()` as optional (scripts/optional-imports.js).
 *
 * @example
 * const { default: pg } = await loadPeer('DeferredRetryModule', 'pg', () => import('pg'), {
 *   least: '8.6.0',
 *   manifest: () => import('pg/package.json', { with: { type: 'json' } }),
 * });
 */
export async function loadPeer<T>(
  user: string,
  name: string,
  load: () => Promise<T>,
  version?: LeastVersion,
): Promise<T> {
  // First, because a release that is too old may crash as it loads.
  if (version) await checkVersion(user, name, version);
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

export function peerTooOld(user: string, name: string, least: string, found: string): Error {
  return new RetryConfigError(
    `${user} needs ${name} ${least} or later, but found ${found}. Upgrade it with: npm install ${name}@latest`,
  );
}

async function checkVersion(user: string, name: string, version: LeastVersion): Promise<void> {
  // A peer that hides its package.json behind `exports`, as pg 8.15.0 does, is taken to be recent.
  const found = (await version.manifest().catch(() => undefined))?.default.version;
  if (found && satisfies(found, `<${version.least}`, { includePrerelease: true })) {
    throw peerTooOld(user, name, version.least, found);
  }
}
