import { readOptions, type Readers } from '../settings/read-options.js';
import { toBoolean } from '../settings/readers.js';
import type { Reader } from '../settings/setting.js';

/** Reads `false`, `true` or an object. An option without a default is required. */
export function protectionReader<T extends object>(
  readers: Readers<T>,
  defaults: Partial<T>,
  example: string,
): Reader<T | false> {
  const required = Object.keys(readers).filter((key) => !(key in defaults));
  const fix = `Use ${required.length === 0 ? 'true, ' : ''}false or an object such as ${example}.`;
  return (value, setting) => {
    // A number would read as a limit, so 1 and 0 are not taken for on and off.
    const on = typeof value === 'number' ? undefined : toBoolean(value);
    if (on === false) return false;
    if (on ? required.length > 0 : typeof value !== 'object') setting.reject(value, fix);
    const settings = { ...defaults, ...(on ? {} : readOptions(value, setting, readers)) };
    const missing = required.find((key) => !(key in settings));
    if (missing) setting.child(missing).reject(undefined, `It is required, as in ${example}.`);
    return settings as T;
  };
}
