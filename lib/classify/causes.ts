import { field, isObject, items } from './field.js';

/** How many errors are looked at for one thrown value, however deep or wide it is. */
export const MOST_ERRORS = 64;

/** The error, then what it wraps, outermost first. */
export function causeChain(error: unknown, most: number = MOST_ERRORS): unknown[] {
  const chain = [error];
  for (let link = wrapped(error); link != null && chain.length < most; link = wrapped(link)) {
    if (chain.includes(link)) break;
    chain.push(link);
  }
  return chain;
}

function wrapped(error: unknown): unknown {
  return (
    field(error, 'cause') ??
    field(error, 'driverError') ?? // TypeORM
    field(error, 'original') ?? // Sequelize
    field(error, 'originalError') ?? // GraphQL, mssql
    field(field(error, 'meta'), 'driverAdapterError') ?? // Prisma
    (typeof field(error, 'getError') === 'function' ? field(error, 'error') : undefined) // RpcException
  );
}

/** The errors of an AggregateError: failures side by side, none of which caused another. */
export function membersOf(error: unknown, most: number): unknown[] {
  return field(error, 'name') === 'AggregateError' ? items(field(error, 'errors'), most) : [];
}

/** Every error within a thrown value: its chain, then the chains of an AggregateError's members. */
export function errorsWithin(error: unknown): unknown[] {
  const found = causeChain(error);
  for (let index = 0; index < found.length; index++) {
    for (const member of membersOf(found[index], MOST_ERRORS - found.length)) {
      if (found.length < MOST_ERRORS && isObject(member) && !found.includes(member)) {
        found.push(...causeChain(member, MOST_ERRORS - found.length));
      }
    }
  }
  return found;
}
