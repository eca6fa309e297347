import { inspect } from 'node:util';
import type { Setting } from '../settings/setting.js';
import { UntimedUsers } from './bulkhead/untimed-users.js';
import { protectionReaders, type ProtectionSettings } from './gates.js';

type Key = keyof ProtectionSettings;

const KEYS = Object.keys(protectionReaders) as Key[];

/** What one user of a dependency has written for it. */
export interface Declaration {
  readonly settings: ProtectionSettings & { readonly maxRetryAfter: number };
  readonly setting: Setting;
  /** A later declaration has a higher one. */
  readonly revision: number;
  /** Names the place where an option was written, such as a named policy. */
  sourceOf(key: Key): string;
  /** Whether it has an `attemptTimeout` now, which an update of a named policy can change. */
  hasTimeout(): boolean;
}

interface Term {
  value: object | false;
  owner: string;
  revision: number;
  /** Undefined once it has been written in more than one place. */
  source: string | undefined;
}

/**
 * What the users of one dependency have written for it. They may add to it but not disagree. Only
 * the one place that has written a setting may change it.
 */
export class Agreement {
  private readonly terms: { [K in Key]?: Term } = {};
  private readonly untimed = new UntimedUsers();
  /** A `dependency` function brings the same declaration with every attempt. */
  private lastAccepted: Declaration | undefined = undefined;

  /** Throws if a setting conflicts. */
  check(declaration: Declaration, name: string): void {
    const { settings, setting } = declaration;
    for (const key of KEYS.filter((each) => this.differs(each, declaration))) {
      const term = this.terms[key];
      if (!term || term.source === declaration.sourceOf(key)) continue;
      const theirs = inspect(term.value, { breakLength: Infinity });
      const fix =
        `${term.owner} sets it to ${theirs} for the same dependency, ${inspect(name)}. ` +
        'Use one setting for both, such as a named policy, or give each its own dependency.';
      setting.child(key).reject(settings[key], fix);
    }
    this.untimed.check(declaration, this.terms.bulkhead?.value, name);
  }

  /** Returns the settings that are new or changed, if any. Accepts none of them if one conflicts. */
  accept(declaration: Declaration, name: string): ProtectionSettings | void {
    if (declaration === this.lastAccepted) return;
    this.check(declaration, name);
    this.lastAccepted = declaration;
    this.untimed.note(declaration);
    const { settings, setting, revision } = declaration;
    let changed: ProtectionSettings | undefined;
    for (const key of KEYS.filter((each) => settings[each] !== undefined)) {
      const [term, source] = [this.terms[key], declaration.sourceOf(key)];
      if (!this.differs(key, declaration)) {
        if (term!.source !== source) term!.source = undefined;
        // A call that began before a change must not undo it with its next attempt.
      } else if (!term || revision > term.revision) {
        this.terms[key] = { value: settings[key]!, owner: setting.owner, revision, source };
        changed = { ...changed, [key]: settings[key] };
      }
    }
    return changed;
  }

  isOn(key: Key): boolean {
    return Boolean(this.terms[key]?.value);
  }

  private differs(key: Key, { settings }: Declaration): boolean {
    const [value, term] = [settings[key], this.terms[key]];
    return value !== undefined && !(term && isSame(term.value, value));
  }
}

function isSame(a: object | false, b: object | false): boolean {
  if (a === b || !a || !b) return a === b;
  return (Object.keys({ ...a, ...b }) as (keyof object)[]).every((key) => a[key] === b[key]);
}
