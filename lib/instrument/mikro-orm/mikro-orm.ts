import { isObject } from '../../classify/field.js';
import { origins } from '../../context/writes/watched-write.js';
import { driver } from '../driver.js';
import type { AnyMethod, Patches } from '../patch.js';

/** MikroORM 6 throws a copy of the driver's error, with no `cause` to show which statement failed. */
export const mikroOrm = driver({
  name: 'MikroORM',
  lost: "A failed read may be taken for another call's failed write, and not be retried.",
  files: [[/\/@mikro-orm\/core\/drivers\/DatabaseDriver\.js$/, patchDriver]],
});

function patchDriver(patches: Patches, exports: { DatabaseDriver: { prototype: object } }): void {
  const { prototype } = exports.DatabaseDriver;
  patches.wrap<AnyMethod>(prototype, 'convertException', (convert, self, args) => {
    const copy = convert.apply(self, args);
    const origin = origins.get(args[0] as object);
    if (origin !== undefined && isObject(copy)) origins.set(copy, origin);
    return copy;
  });
}
