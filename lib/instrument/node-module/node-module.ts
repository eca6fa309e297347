import Module from 'node:module';
import { loadListeners } from '../driver.js';
import type { Instrument } from '../instrument.js';
import { withSlashes } from '../internals.js';
import type { AnyMethod } from '../patch.js';

/** Also an `import` of a CommonJS file ends here. */
export const nodeModule: Instrument = {
  name: 'node:module',
  kind: 'client',
  lost: 'A driver that is first loaded after start-up is not watched, so its writes may be repeated.',
  install: (patches) =>
    patches.wrap<AnyMethod<Module>>(Module.prototype, 'load', (load, module, args) => {
      const result = load.apply(module, args);
      const path = withSlashes(String(args[0]));
      for (const listener of loadListeners) listener(path, module.exports);
      return result;
    }),
};
