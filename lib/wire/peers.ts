import { headerValues } from '../classify/headers.js';
import { isPrivateAddress } from './addresses.js';

/**
 * `address` is undefined on a Unix socket. `headers` are those of the HTTP request, or the
 * metadata of the RPC.
 */
export type PeerRule = (
  address: string | undefined,
  headers: Readonly<Record<string, unknown>>,
) => boolean;

/** Where proxies, load balancers and CDNs list the addresses that they forward for. */
const CLIENT_HEADERS = [
  'x-forwarded-for',
  'x-original-forwarded-for',
  'x-real-ip',
  'x-client-ip',
  'x-cluster-client-ip',
  'x-envoy-external-address',
  'x-azure-clientip',
  'x-appengine-user-ip',
  'true-client-ip',
  'cf-connecting-ip',
  'cloudfront-viewer-address',
  'fastly-client-ip',
  'fly-client-ip',
];
const MOST_HOPS = 32;

export const privatePeers: PeerRule = (address, headers) => {
  if (address !== undefined && !isPrivateAddress(address)) return false;
  // A client can write any part of these lists, so one stranger anywhere in them is enough.
  const clients = [
    ...CLIENT_HEADERS.flatMap((name) => hops(headers, name)),
    ...hops(headers, 'forwarded').flatMap(forwardedFor),
  ];
  return clients.length <= MOST_HOPS && clients.every((client) => isPrivateAddress(client.trim()));
};

function hops(headers: unknown, name: string): string[] {
  return headerValues(headers, name).flatMap((value) => value.split(',', MOST_HOPS + 1));
}

/** The `for` of an RFC 7239 element. One that names nobody forwards for an unknown client. */
function forwardedFor(element: string): string[] {
  const clients = element
    .split(';')
    .map((pair) => pair.trim())
    .filter((pair) => /^for\b/i.test(pair))
    .map((pair) => pair.slice('for='.length).replace(/^"(.*)"$/, '$1'));
  return clients.length > 0 ? clients : ['unknown'];
}
