import { inspect } from 'node:util';
import type { Setting } from '../settings/setting.js';
import { protectionReaders, type ProtectionSettings } from './options.js';

type Key = keyof ProtectionSettings;
type Written = NonNullable<ProtectionSettings[Key]>;

const KEYS = Object.keys(protectionReaders) as Key[];

/** What the users of one dependency have written for it. They may add to it but not disagree. */
export class Agreement {
  private readonly terms: { [K in Key]?: { value: Written; owner: string } } = {};
  private lastAccepted: ProtectionSettings | undefined = undefined;

  constructor(private readonly dependency: string) {}

  /** Returns the settings that are new, if any. Accepts none of them if one conflicts. */
  accept(settings: ProtectionSettings, owner: Setting): ProtectionSettings | undefined {
    if (settings === this.lastAccepted) return undefined;
    const added = KEYS.filter((key) => this.isNew(key, settings[key], owner));
    this.lastAccepted = settings;
    if (added.length === 0) return undefined;
    for (const key of added) this.terms[key] = { value: settings[key]!, owner: owner.owner };
    return Object.fromEntries(added.map((key) => [key, settings[key]]));
  }

  private isNew(key: Key, value: Written | undefined, owner: Setting): boolean {
    if (value === undefined) return false;
    const term = this.terms[key];
    if (term === undefined) return true;
    if (isSame(term.value, value)) return false;
    const theirs = inspect(term.value, { breakLength: Infinity });
    return owner
      .child(key)
      .reject(
        value,
        `${term.owner} sets it to ${theirs} for the same dependency, ${inspect(this.dependency)}. ` +
          'Use one setting for both, such as a named policy, or give each its own dependency.',
      );
  }
}

function isSame(a: Written, b: Written): boolean {
  if (a === b || !a || !b) return a === b;
  return (Object.keys(a) as (keyof Written)[]).every((key) => a[key] === b[key]);
}
