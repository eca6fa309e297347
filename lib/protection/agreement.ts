import { inspect } from 'node:util';
import type { Setting } from '../settings/setting.js';
import { protectionReaders, type ProtectionSettings } from './gates.js';

type Key = keyof ProtectionSettings;

const KEYS = Object.keys(protectionReaders) as Key[];

/** What the users of one dependency have written for it. They may add to it but not disagree. */
export class Agreement {
  private readonly terms: { [K in Key]?: { value: object | false; owner: string } } = {};
  /** A `dependency` function brings the same policy with every attempt. */
  private lastAccepted: ProtectionSettings | undefined = undefined;

  /** Returns the settings that are new, if any. Accepts none of them if one conflicts. */
  accept(settings: ProtectionSettings, owner: Setting, name: string): ProtectionSettings | void {
    if (settings === this.lastAccepted) return;
    const written = KEYS.filter((key) => settings[key] !== undefined);
    for (const key of written) {
      const term = this.terms[key];
      if (!term || isSame(term.value, settings[key]!)) continue;
      const theirs = inspect(term.value, { breakLength: Infinity });
      const fix =
        `${term.owner} sets it to ${theirs} for the same dependency, ${inspect(name)}. ` +
        'Use one setting for both, such as a named policy, or give each its own dependency.';
      owner.child(key).reject(settings[key], fix);
    }
    this.lastAccepted = settings;
    const added = written.filter((key) => !this.terms[key]);
    for (const key of added) this.terms[key] = { value: settings[key]!, owner: owner.owner };
    if (added.length > 0) return Object.fromEntries(added.map((key) => [key, settings[key]]));
  }

  isOn(key: Key): boolean {
    return Boolean(this.terms[key]?.value);
  }
}

function isSame(a: object | false, b: object | false): boolean {
  if (a === b || !a || !b) return a === b;
  return (Object.keys(a) as (keyof object)[]).every((key) => a[key] === b[key]);
}
