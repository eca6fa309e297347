import { field, items, numberField, textField } from './field.js';
import { kindTable } from './tables.js';
import type { Kind } from './verdict.js';

// A lock wait timeout counts as a conflict, since MySQL can be set to roll back on it.
const CODES = kindTable({
  conflict: `
    40001 40P01 25P02
    ER_LOCK_DEADLOCK ER_LOCK_WAIT_TIMEOUT ER_XA_RBDEADLOCK
    P2034`,
  transient: `
    53300 55P03 57014 57P01 57P02 57P03 57P05 25006
    PROTOCOL_CONNECTION_LOST PROTOCOL_SEQUENCE_TIMEOUT ER_CON_COUNT_ERROR ER_TOO_MANY_USER_CONNECTIONS
    ER_SERVER_SHUTDOWN ER_CONNECTION_KILLED ER_QUERY_INTERRUPTED ER_QUERY_TIMEOUT ER_LOCK_NOWAIT
    ER_CLIENT_INTERACTION_TIMEOUT ER_NET_READ_INTERRUPTED ER_NET_WRITE_INTERRUPTED ER_READ_ONLY_MODE
    P1001 P1002 P1008 P1017 P2024 P2028 P2037
    SQLITE_BUSY SQLITE_LOCKED`,
  permanent: `
    ER_NO_DEFAULT_FOR_FIELD ER_CHECK_CONSTRAINT_VIOLATED ER_TRUNCATED_WRONG_VALUE_FOR_FIELD
    P1000 P1003 P1010 P1011 P1012 P1013 P2000 P2001 P2002 P2003 P2004 P2005 P2006 P2007 P2008 P2009
    P2011 P2012 P2013 P2014 P2015 P2016 P2017 P2018 P2019 P2020 P2021 P2022 P2023 P2025 P2026 P2029 P2033`,
});

/** By the first two characters of an SQLSTATE, which PostgreSQL and MySQL share. */
const SQLSTATE_CLASSES = kindTable({
  transient: '08 53',
  permanent: '0A 21 22 23 28 3D 3F 42 44',
});

/** By the server's numeric code. The transient ones are those that MongoDB's drivers retry. */
const MONGO_CODES = kindTable({
  conflict: '112 251',
  transient: '6 7 50 64 89 91 134 189 262 9001 10107 11600 11602 13435 13436',
  permanent: '2 9 13 14 18 66 121 11000 11001',
});

/** `code` is the error's string code, or ''. */
export function databaseKind(error: unknown, name: string, code: string): Kind | undefined {
  if (name.startsWith('Mongo')) return mongoKind(error);
  if (name.startsWith('PrismaClient')) return prismaKind(error, code);
  if (name === 'DriverAdapterError') return prismaAdapterKind(field(error, 'cause'));
  if (code === '') return undefined;
  if (code.startsWith('SQLITE_CONSTRAINT')) return 'permanent';
  // An application's own five-digit code is no SQLSTATE, so the driver's mark must be there too.
  const state = textField(error, 'sqlState') || (textField(error, 'severity') && code);
  return CODES.get(code) ?? sqlStateKind(state);
}

function sqlStateKind(state: string): Kind | undefined {
  if (state.length !== 5) return undefined;
  return CODES.get(state) ?? SQLSTATE_CLASSES.get(state.slice(0, 2));
}

function prismaKind(error: unknown, code: string): Kind | undefined {
  const listed = CODES.get(code || textField(error, 'errorCode'));
  if (listed !== undefined) return listed;
  // Where Prisma has no code of its own, the database's is in `meta` or only in the message.
  const inMessage = /PostgresError \{ code: "(\w{5})"/.exec(textField(error, 'message', 8192));
  return passedOnKind(textField(field(error, 'meta'), 'code') || (inMessage?.[1] ?? ''));
}

function prismaAdapterKind(details: unknown): Kind | undefined {
  if (field(details, 'kind') === 'TransactionWriteConflict') return 'conflict';
  return passedOnKind(textField(details, 'originalCode'));
}

/** Prisma passes on PostgreSQL's SQLSTATE, but MySQL's error number. */
function passedOnKind(code: string): Kind | undefined {
  return code === '1213' || code === '1205' ? 'conflict' : sqlStateKind(code);
}

function mongoKind(error: unknown): Kind | undefined {
  const labels = mongoLabels(error);
  if (labels.includes('TransientTransactionError')) return 'conflict';
  if (labels.includes('RetryableWriteError') || labels.includes('RetryableError'))
    return 'transient';
  return MONGO_CODES.get(String(numberField(error, 'code')));
}

export function mongoLabels(error: unknown): unknown[] {
  return items(field(error, 'errorLabels'), 8);
}
