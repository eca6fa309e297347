import { types } from 'node:util';
import { field, isObject, items, readFields, type Thrown } from './field.js';

/** How many errors are read for one thrown value, however deep or wide it is. */
const MOST_ERRORS = 128;
const MOST_MEMBERS = 16;

/** An error, then what it wraps, outermost first. */
export type Chain = unknown[];

/**
 * The chains of causes of a thrown value. There is one, unless an AggregateError forks it into a
 * chain for each member. Members that are left unread are stood for by `undefined`.
 */
export function chainsOf(error: unknown): Chain[] {
  const chains: Chain[] = [[error]];
  let unread = MOST_ERRORS;
  for (const chain of chains) {
    while (unread-- > 0) {
      const last = chain[chain.length - 1];
      const members = membersOf(last, chain);
      for (let at = 1; at < members.length; at++) chains.push([...chain, members[at]]);
      unread -= members.length;
      const next = members.length > 0 ? members[0] : readFields(last, wrappedBy);
      if (next == null || chain.includes(next)) break;
      chain.push(next);
    }
  }
  return chains;
}

/** Every error within a thrown value, once each, the outermost first. */
export function errorsWithin(error: unknown): unknown[] {
  const chains = chainsOf(error);
  return chains.length === 1 ? chains[0] : [...new Set(chains.flat())];
}

function membersOf(error: unknown, chain: Chain): unknown[] {
  if (field(error, 'name') !== 'AggregateError') return [];
  const members = items(field(error, 'errors'), MOST_MEMBERS + 1);
  return members.fill(undefined, MOST_MEMBERS).filter((member) => !chain.includes(member));
}

function wrappedBy(error: Thrown): unknown {
  return (
    error.cause ??
    error.driverError ?? // TypeORM
    error.original ?? // Sequelize
    error.originalError ?? // GraphQL
    field(error.meta, 'driverAdapterError') ?? // Prisma
    (error.type === 'StripeConnectionError' ? error.detail : undefined) ??
    (isObject(error.err) && types.isNativeError(error.err) && !error.name
      ? error.err
      : undefined) ?? // RabbitMQ's { err, url }
    (typeof error.getError === 'function' ? error.error : undefined) // RpcException
  );
}
