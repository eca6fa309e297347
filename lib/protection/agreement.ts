import { inspect } from 'node:util';
import type { Setting } from '../settings/setting.js';
import { isAdaptive } from './bulkhead/options.js';
import { protectionReaders, type ProtectionSettings } from './gates.js';

type Key = keyof ProtectionSettings;
type Value = object | false | undefined;

const KEYS = Object.keys(protectionReaders) as Key[];
/** `execute` can bring new names without end. */
const MOST_USERS = 100;

/** What one user of a dependency has written for it. The methods follow the updates of its named policy. */
export interface Declaration {
  readonly settings: ProtectionSettings & { readonly maxRetryAfter: number };
  readonly setting: Setting;
  /** The same for each declaration of one method, or of one `execute` name, under one policy. */
  readonly user: string;
  /** A later declaration has a higher one. */
  readonly revision: number;
  /** False for the options of one `execute` call, which the next may change. */
  readonly lasting: boolean;
  written(key: Key): Value;
  uses(dependency: string): boolean;
  hasTimeout(): boolean;
}

/**
 * What the users of one dependency have written for it. They may add to it but not disagree. Only
 * `execute` calls, which change one by one, may: then the latest change holds.
 */
export class Agreement {
  /** How often a user has written something new. Between two, a declaration that comes again changes nothing. */
  changes = 0;
  private readonly terms: Partial<Record<Key, Value>> = {};
  private readonly users = new Map<string, Declaration>();

  constructor(private readonly name: string) {}

  hasUser({ user }: Declaration): boolean {
    return this.users.has(user);
  }

  /** The settings that `accept` would add or change, if any. Throws if one conflicts. */
  check(declaration: Declaration): ProtectionSettings | undefined {
    let changes: ProtectionSettings | undefined;
    for (const key of KEYS) {
      const value = declaration.written(key);
      if (value === undefined || isSame(value, this.terms[key])) continue;
      if (this.prevails(declaration, key)) changes = { ...changes, [key]: value };
    }
    if (isAdaptive(changes?.bulkhead ?? this.terms.bulkhead))
      this.checkTimeouts(changes?.bulkhead ? this.othersThan(declaration) : [declaration]);
    return changes;
  }

  accept(declaration: Declaration): ProtectionSettings | undefined {
    const known = this.users.get(declaration.user);
    // A `dependency` function brings it again with every attempt, even after a later call has changed it.
    if (known && known.revision >= declaration.revision) return undefined;
    const changes = this.check(declaration);
    Object.assign(this.terms, changes);
    const isNew = (key: Key): boolean => !isSame(declaration.written(key), known?.written(key));
    if (changes || KEYS.some(isNew)) this.changes++;
    if (known || declaration.lasting || this.users.size < MOST_USERS)
      this.users.set(declaration.user, declaration);
    return changes;
  }

  /** For an accepted declaration that comes again. Whether a user has a timeout goes by its latest. */
  repeat(declaration: Declaration): void {
    const known = this.users.get(declaration.user);
    if (known && known !== declaration) this.users.set(declaration.user, declaration);
  }

  isOn(key: Key): boolean {
    return Boolean(this.terms[key]);
  }

  /** Whether its value replaces the agreed one. It does not if it is only what that user has always said. */
  private prevails(declaration: Declaration, key: Key): boolean {
    const value = declaration.written(key);
    const before = this.users.get(declaration.user)?.written(key);
    const opponents = this.othersThan(declaration).filter(
      (other) => !isSame(other.written(key) ?? value, value),
    );
    const mayDiffer = !declaration.lasting && before !== undefined;
    const firm = opponents.find(({ lasting }) => lasting || !mayDiffer);
    if (!firm) return opponents.length === 0 || !isSame(before, value);
    const theirs = inspect(firm.written(key), { breakLength: Infinity });
    const fix =
      `${firm.setting.owner} sets it to ${theirs} for the same dependency, ${inspect(this.name)}. ` +
      'Use one setting for both, such as a named policy, or give each its own dependency.';
    return declaration.setting.child(key).reject(value, fix);
  }

  /** An adaptive bulkhead holds for all users of its dependency, and cannot judge an attempt that has no timeout. */
  private checkTimeouts(users: Declaration[]): void {
    const untimed = users.find((user) => !user.hasTimeout());
    if (!untimed) return;
    const fix = `Its dependency, ${inspect(this.name)}, has bulkhead: 'adaptive', which needs one, such as '2s'.`;
    untimed.setting.child('attemptTimeout').reject(undefined, fix);
  }

  private othersThan({ user }: Declaration): Declaration[] {
    return [...this.users.values()].filter((other) => other.user !== user && other.uses(this.name));
  }
}

function isSame(a: Value, b: Value): boolean {
  if (a === b || !a || !b) return a === b;
  return (Object.keys({ ...a, ...b }) as (keyof object)[]).every((key) => a[key] === b[key]);
}
