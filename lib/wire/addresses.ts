import ipaddr from 'ipaddr.js';
import { LRUCache } from 'lru-cache';

export type Address = ipaddr.IPv4 | ipaddr.IPv6;

/** Clusters and VPNs give out the carrier-grade NAT range too, and no public route leads there. */
const PRIVATE_RANGES = new Set([
  'loopback',
  'private',
  'uniqueLocal',
  'linkLocal',
  'carrierGradeNat',
  'unspecified',
]);
const PRIVATE_NAME = /^[^.]+$|\.(?:svc|local|internal|localhost)\.?$|^localhost\.$/;
const LONGEST_ADDRESS = 64;
const WITH_PORT = /^\[(.+)\](?::[\w.-]+)?$|^([^:]+):[\w.-]+$/;

/** The IP address in `10.0.0.1`, `10.0.0.1:80`, `::1` or `[::1]:80`. */
export function parseAddress(text: string): Address | undefined {
  const [, bracketed, plain] = WITH_PORT.exec(text) ?? [];
  const bare = bracketed ?? plain ?? text;
  const valid = bare.includes(':')
    ? ipaddr.IPv6.isValid(bare)
    : /^[\d.]+$/.test(bare) && ipaddr.IPv4.isValidFourPartDecimal(bare);
  return valid ? ipaddr.process(bare) : undefined;
}

/** Finding an address's range takes microseconds, and a service meets the same few again and again. */
const privateByAddress = new LRUCache<string, boolean>({ max: 1000 });

export function isPrivateAddress(text: string): boolean {
  if (text.length > LONGEST_ADDRESS) return false;
  let isPrivate = privateByAddress.get(text);
  if (isPrivate === undefined) {
    privateByAddress.set(text, (isPrivate = PRIVATE_RANGES.has(parseAddress(text)?.range() ?? '')));
  }
  return isPrivate;
}

/** `hostname` is a URL's, in which every spelling of an address has become the usual one. */
export function isPrivateHost(hostname: string): boolean {
  return /^\[|^[\d.]+$/.test(hostname) ? isPrivateAddress(hostname) : PRIVATE_NAME.test(hostname);
}

/** The URL of a `host` or `host:port`. */
export function urlOfHost(host: string): URL | undefined {
  const url = `http://${ipaddr.IPv6.isValid(host) ? `[${host}]` : host}`;
  return URL.canParse(url) ? new URL(url) : undefined;
}
