import type { InstrumentStatus } from '../instrument.js';
import { listLoadedFiles } from '../internals.js';
import { App } from './app.js';
import { KNOWN_DRIVERS } from './drivers.js';

const LOST = 'Writes that the app makes through it are not seen, and may be repeated.';
const CURE =
  'a method that makes one idempotent: false, or call RetryContext.markWrite() before it.';

const apps = new WeakMap<string[], App>();

export interface Unwatched {
  readonly status: InstrumentStatus;
  readonly warning: string;
}

/** The drivers that the app has, and that none of `instruments` can see. */
export function findUnwatched(instruments: InstrumentStatus[]): Unwatched[] {
  // The same list means the same files, and reading them is dear.
  const files = listLoadedFiles();
  const app = apps.get(files) ?? new App();
  apps.set(files, app);
  const isBundled = (mark: string | undefined): boolean =>
    mark !== undefined && app.scripts.includes(mark.replace('|', ''));
  return KNOWN_DRIVERS.flatMap(({ name, mark, isIn, unless }) => {
    const instrument = instruments.find((each) => each.name === name);
    if (instrument) {
      const bundled = instrument.state === 'absent' && isBundled(mark);
      const cure = `Keep it external to the bundle, give ${CURE}`;
      return bundled ? unwatched(name, 'it is inside a bundle', cure) : [];
    }
    const present = (isIn ? isIn(app) : app.has(name)) || isBundled(mark);
    return present && !unless?.(app) ? unwatched(name, 'it has no instrument', `Give ${CURE}`) : [];
  });
}

function unwatched(name: string, reason: string, cure: string): Unwatched {
  return {
    status: { name, state: 'unwatched', lost: LOST, reason },
    warning: `Cannot watch ${name}: ${reason}. ${LOST} ${cure}`,
  };
}
