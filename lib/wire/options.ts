import type { Runtime } from '../context/runtime.js';
import { readOptions } from '../settings/read-options.js';
import {
  choiceReader,
  readBoolean,
  readPositiveDuration,
  toBoolean,
  toMilliseconds,
  type Duration,
  type Switch,
} from '../settings/readers.js';
import type { Reader } from '../settings/setting.js';
import { shared } from '../settings/shared.js';
import { privateHosts, readHostList, type HostRule } from './host-list.js';
import { privatePeers, type PeerRule } from './peers.js';

export interface PropagationOptions {
  /**
   * Who is sent the flag and the deadline, checked at each redirect. A list takes hosts
   * (`'orders.example.com'`, `'orders:8080'`), `'*.example.com'`, ranges (`'10.0.0.0/8'`) and
   * RegExps for the host name; so does one string, with commas. A function is given the origin. A host
   * is judged as the URL writes it, with no DNS look-up. Default: `'private'`, which is loopback,
   * private addresses, and single-label, `.svc`, `.local`, `.internal` and `.localhost` names.
   */
  sendTo?: string | RegExp | readonly (string | RegExp)[] | boolean | HostRule;
  /** Whose flag and deadline count. Default: a private peer that is not forwarding for a public one. */
  acceptFrom?: Switch | PeerRule;
  /**
   * A deadline for every incoming request, from its arrival, in milliseconds or as `'10s'`. Unlike a
   * caller's, it still applies after a write, and always lets a fallback run. Default: none.
   */
  deadline?: Duration;
  /**
   * What is taken off the deadline that is sent on, to allow for the network: a share of the time
   * left (`'20%'`), or a duration, which takes at most half. Default: 10%, and at most 100 ms.
   */
  margin?: Duration;
  /** `false` leaves clients and drivers untouched, so their writes are unseen. Default: `true`. */
  instrument?: Switch;
  /**
   * `'interceptor'`, the default, also intercepts each route to give back a context that middleware
   * has lost. `'middleware'` leaves Nest's routes untouched, and needs Express or Fastify.
   */
  mount?: 'interceptor' | 'middleware';
}

interface Margin {
  readonly share: number;
  readonly mostMs: number;
}

export interface PropagationSettings {
  readonly sendTo: HostRule;
  readonly acceptFrom: PeerRule;
  /** Milliseconds, or `Infinity`. */
  readonly deadline: number;
  readonly margin: Margin;
  readonly instrument: boolean;
  readonly mount: 'interceptor' | 'middleware';
}

const DEFAULTS: PropagationSettings = {
  sendTo: privateHosts,
  acceptFrom: privatePeers,
  deadline: Infinity,
  margin: { share: 0.1, mostMs: 100 },
  instrument: true,
  mount: 'interceptor',
};

const readSendTo: Reader<HostRule> = (value, setting) => {
  if (typeof value === 'function') return value as HostRule;
  const all = toBoolean(value);
  return all === undefined ? readHostList(value, setting) : () => all;
};

const readAcceptFrom: Reader<PeerRule> = (value, setting) => {
  if (typeof value === 'function') return value as PeerRule;
  const all =
    toBoolean(value) ?? setting.reject(value, 'Use true, false or (address, headers) => boolean.');
  return () => all;
};

const readMargin: Reader<Margin> = (value, setting) => {
  const percent = typeof value === 'string' && /^(\d\d?(?:\.\d+)?) ?%$/.exec(value.trim());
  if (percent) return { share: Number(percent[1]) / 100, mostMs: Infinity };
  const mostMs = toMilliseconds(value);
  // 0.1 is more likely meant as a tenth than as 100 microseconds.
  return mostMs === undefined || (mostMs > 0 && mostMs < 1)
    ? setting.reject(value, "Use a duration such as '50ms', or a share below 100% such as '20%'.")
    : { share: 0.5, mostMs };
};

export const readPropagation: Reader<PropagationSettings> = (value, setting) => ({
  ...DEFAULTS,
  ...readOptions<PropagationSettings>(value, setting, {
    sendTo: readSendTo,
    acceptFrom: readAcceptFrom,
    deadline: readPositiveDuration,
    margin: readMargin,
    instrument: readBoolean,
    mount: choiceReader('interceptor', 'middleware'),
  }),
});

const configured = shared('propagation', () => new WeakMap<Runtime, PropagationSettings>());

export function configurePropagation(
  runtime: Runtime,
  settings: PropagationSettings = DEFAULTS,
): void {
  configured.set(runtime, settings);
}

export function settingsOf(runtime: Runtime): PropagationSettings {
  return configured.get(runtime) ?? DEFAULTS;
}
