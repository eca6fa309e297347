import type { Scope } from '../../context/scope.js';
import type { Scan } from './scan.js';

/** Whether the statement can change a table that the app has not called safe to repeat. */
export function isWriteIn(scope: Scope, { tables }: Scan, sql: string): boolean {
  return tables.some((name) => !scope.runtime.safeToRepeat.hasTable(name, sql));
}
