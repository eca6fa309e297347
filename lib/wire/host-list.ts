import ipaddr from 'ipaddr.js';
import type { Setting } from '../settings/setting.js';
import { isPrivateHost, parseAddress, urlOfHost } from './addresses.js';

export type HostRule = (origin: URL) => boolean;

const FIX =
  "Use a host ('orders.example.com', 'orders:8080'), '*.example.com', an origin, " +
  "a range ('10.0.0.0/8'), a RegExp, or 'private'.";

export const privateHosts: HostRule = (url) => isPrivateHost(url.hostname);

/** A list of hosts, which from the environment is one string with commas. */
export function readHostList(value: unknown, setting: Setting): HostRule {
  const entries = typeof value === 'string' ? value.split(',') : [value].flat();
  const rules = entries.map((entry, index) => readEntry(entry, setting.child(index)));
  return (url) => rules.some((rule) => rule(url));
}

function readEntry(entry: unknown, setting: Setting): HostRule {
  // Unlike test(), search() keeps no state in a global RegExp.
  if (entry instanceof RegExp) return (url) => url.hostname.search(entry) >= 0;
  const text = typeof entry === 'string' ? entry.trim().toLowerCase() : setting.reject(entry, FIX);
  if (text === 'private') return privateHosts;
  if (text === '*') return () => true;
  if (ipaddr.isValidCIDR(text)) return rangeRule(text);
  return hostRule(text) ?? setting.reject(entry, FIX);
}

function rangeRule(cidr: string): HostRule {
  const [network, bits] = ipaddr.parseCIDR(cidr);
  return (url) => {
    const address = parseAddress(url.hostname);
    return address?.kind() === network.kind() && address.match(network, bits);
  };
}

function hostRule(text: string): HostRule | undefined {
  const [, protocol, wildcard, host] =
    /^(?:(https?:)\/\/)?(\*?\.)?([^/*@?#\s]+)\/?$/.exec(text) ?? [];
  const name = host && urlOfHost(host)?.hostname.replace(/\.$/, '');
  if (!name) return undefined;
  const port = /(?:\]|^[^:]+):(\d+)$/.exec(host)?.[1];
  return (url) => {
    const hostname = url.hostname.replace(/\.$/, '');
    return (
      (wildcard ? hostname.endsWith(`.${name}`) : hostname === name) &&
      (!protocol || url.protocol === protocol) &&
      (!port || port === (url.port || (url.protocol === 'https:' ? '443' : '80')))
    );
  };
}
