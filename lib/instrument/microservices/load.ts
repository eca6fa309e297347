import { shared } from '../../settings/shared.js';

export type Microservices = typeof import('@nestjs/microservices');

/** The package, once an app that has it has started, for code that cannot wait for an import. */
export const loaded = shared('microservices', (): { microservices?: Microservices } => ({}));

/** Not `loadPeer`: the app may merely have the package, so no version of it may stop the app. */
export async function loadMicroservices(): Promise<Microservices | undefined> {
  const nest = await import('@nestjs/microservices').catch(() => undefined);
  // A bundler that is told to leave the package out may put an empty module in its place.
  return (loaded.microservices = nest?.Transport && nest);
}
