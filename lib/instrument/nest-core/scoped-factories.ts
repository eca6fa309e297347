import type { Instrument } from '../instrument.js';
import type { AnyMethod } from '../patch.js';

/** A request-scoped or transient factory's objects come and go, so `made` is told of each. */
export const scopedFactories: Instrument<{ provider: object; made: (product: unknown) => void }> = {
  name: 'Nest scoped factories',
  kind: 'app',
  lost: "The objects of a request-scoped or transient useFactory may miss their module's policies.",
  install: (patches, { provider, made }) =>
    patches.wrap<AnyMethod>(provider, 'metatype', async (factory, _, dependencies) => {
      const product = await factory(...dependencies);
      made(product);
      return product;
    }),
};
