import { anyOf, type Row } from '../row.js';

/** Redis's replies, and the errors of ioredis and node-redis. Few have more than a message. */
export const REDIS_ERRORS: Row[] = [
  // Redis
  {
    message: anyOf(
      /^(?:LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY|NOREPLICAS) /,
      /^ERR max number of clients/,
    ),
    kind: 'transient',
  },
  {
    message: anyOf(
      /^(?:WRONGTYPE|WRONGPASS|NOAUTH|NOPERM|CROSSSLOT) /,
      /^ERR (?:unknown command|wrong number of arguments|syntax error|value is not )/,
    ),
    kind: 'permanent',
  },

  // Both: a cluster client follows CLUSTERDOWN, TRYAGAIN and MOVED itself, and then gives up so.
  { message: /^Too many Cluster redirections/, kind: 'transient' },

  // ioredis
  {
    message: /^(?:Stream isn't writeable|Cluster isn't ready) and enableOfflineQueue/,
    kind: 'transient',
    unsent: true,
  },
  {
    name: 'MaxRetriesPerRequestError',
    message: anyOf(
      /^(?:Connection is closed\.$|Command timed out|Socket timeout)/,
      /^(?:Failed to refresh slots cache|None of startup nodes|All sentinels are unreachable)/,
      // Its name is AbortError, but no caller has cancelled it.
      /^Command aborted due to connection close/,
    ),
    kind: 'transient',
  },

  // node-redis
  { message: ['The client is offline'], kind: 'transient', unsent: true },
  {
    message: [
      'Connection timeout',
      'Socket closed unexpectedly',
      'All the root nodes are unavailable',
    ],
    kind: 'transient',
  },
  {
    message: /^(?:The command was aborted$|Command aborted while waiting for a reply)/,
    kind: 'permanent',
    aborted: true,
  },
];
