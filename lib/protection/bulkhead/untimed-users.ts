import { inspect } from 'node:util';
import type { Setting } from '../../settings/setting.js';
import { isAdaptive } from './options.js';

/** What a method, or a call of `execute`, has declared for the dependency. */
interface User {
  readonly settings: { bulkhead?: object | false };
  readonly setting: Setting;
  hasTimeout(): boolean;
}

/** `execute` can bring new names without end. */
const MOST_REMEMBERED = 100;

/**
 * An adaptive bulkhead holds for all users of its dependency, and cannot judge an attempt that has no
 * timeout. This finds a user without one, whether it comes before or after the one that sets the bulkhead.
 */
export class UntimedUsers {
  private readonly byOwner = new Map<string, User>();

  /** `agreed` is the dependency's bulkhead so far. */
  check(user: User, agreed: object | false | undefined, name: string): void {
    const { settings, setting } = user;
    if (!isAdaptive(settings.bulkhead ?? agreed)) return;
    const others = [...this.byOwner.values()].filter(
      (each) => each.setting.owner !== setting.owner,
    );
    const untimed = (settings.bulkhead ? others : [user]).find((each) => !each.hasTimeout());
    const fix = `Its dependency, ${inspect(name)}, has bulkhead: 'adaptive', which needs one, such as '2s'.`;
    untimed?.setting.child('attemptTimeout').reject(undefined, fix);
  }

  note(user: User): void {
    const { byOwner } = this;
    byOwner.delete(user.setting.owner);
    if (byOwner.size < MOST_REMEMBERED && !user.hasTimeout()) byOwner.set(user.setting.owner, user);
  }
}
