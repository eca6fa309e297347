import { field, textField } from '../field.js';
import { anyOf, type Row } from '../row.js';

const says =
  (pattern: RegExp) =>
  (error: unknown): boolean =>
    pattern.test(textField(error, 'message', 8192));

const POSTGRES_TRANSIENT = '53300 55P03 57014 57P01 57P02 57P03 57P05 25006 25P03 25P04';

/** SQL databases, by their drivers and by the ORMs that do not pass a driver's error on as it is. */
export const SQL_ERRORS: Row[] = [
  // Prisma
  { code: 'P2034', prismaKind: 'TransactionWriteConflict', kind: 'conflict' },
  {
    code: 'P1001 P1002 P1008 P1017 P2024 P2028 P2037',
    prismaKind: 'DatabaseNotReachable ConnectionClosed SocketTimeout TooManyConnections',
    kind: 'transient',
  },
  {
    name: 'PrismaClientValidationError',
    code: `
      P1000 P1003 P1010 P1011 P1012 P1013 P2000 P2001 P2002 P2003 P2004 P2005 P2006 P2007 P2008 P2009
      P2011 P2012 P2013 P2014 P2015 P2016 P2017 P2018 P2019 P2020 P2021 P2022 P2023 P2025 P2026 P2029
      P2033`,
    prismaKind: `
      UniqueConstraintViolation ForeignKeyConstraintViolation NullConstraintViolation ValueOutOfRange
      LengthMismatch InvalidInputValue TableDoesNotExist ColumnNotFound MissingFullTextSearchIndex
      DatabaseDoesNotExist DatabaseAlreadyExists DatabaseAccessDenied AuthenticationFailed`,
    kind: 'permanent',
  },

  // MySQL and MariaDB, whose SQLSTATE says little: a user's connection limit has that of bad SQL.
  { code: 'ER_LOCK_DEADLOCK ER_XA_RBDEADLOCK', mysqlErrno: '1213 1614', kind: 'conflict' },
  // The server can be set to roll back on a lock wait timeout.
  { code: 'ER_LOCK_WAIT_TIMEOUT ER_XA_RBTIMEOUT', mysqlErrno: '1205 1613', kind: 'conflict' },
  // A row or a table has changed since the transaction's snapshot.
  { code: 'ER_CHECKREAD ER_TABLE_DEF_CHANGED', mysqlErrno: '1020 1412', kind: 'conflict' },
  // Group replication has rolled it back, or InnoDB has for want of memory for its locks.
  { code: 'ER_TRANSACTION_ROLLBACK_DURING_COMMIT', mysqlErrno: '3101 1206', kind: 'conflict' },
  // 1290 is for any option that forbids a statement. Only `--read-only` ends with a failover.
  { mysqlErrno: '1290', only: says(/--(?:secure-file-priv|skip-)/), kind: 'permanent' },
  {
    code: 'ER_OPTION_PREVENTS_STATEMENT ER_READ_ONLY_MODE',
    mysqlErrno: '1290 1836',
    kind: 'transient',
  },
  {
    code: `
      ER_CON_COUNT_ERROR ER_TOO_MANY_USER_CONNECTIONS ER_USER_LIMIT_REACHED
      ER_TOO_MANY_CONCURRENT_TRXS ER_LOCK_NOWAIT`,
    mysqlErrno: '1040 1203 1226 1637 3572',
    kind: 'transient',
  },
  {
    code: `
      ER_SERVER_SHUTDOWN ER_NET_READ_INTERRUPTED ER_NET_WRITE_INTERRUPTED ER_QUERY_INTERRUPTED
      ER_CONNECTION_KILLED ER_STATEMENT_TIMEOUT ER_QUERY_TIMEOUT`,
    mysqlErrno: '1053 1159 1161 1317 1927 1969 3024',
    kind: 'transient',
  },
  {
    // The client's own: no connection, or none free in the pool of MariaDB's connector.
    code: 'PROTOCOL_CONNECTION_LOST PROTOCOL_SEQUENCE_TIMEOUT ER_CLIENT_INTERACTION_TIMEOUT',
    mysqlErrno: '45028',
    message: /^Can't add new command when connection is in closed state/,
    kind: 'transient',
  },
  {
    code: `
      ER_NET_PACKET_TOO_LARGE ER_WRONG_ARGUMENTS WARN_DATA_TRUNCATED ER_NO_DEFAULT_FOR_FIELD
      ER_TRUNCATED_WRONG_VALUE_FOR_FIELD ER_MALFORMED_PACKET ER_CHECK_CONSTRAINT_VIOLATED`,
    mysqlErrno: '1153 1210 1265 1364 1366 1835 3819',
    kind: 'permanent',
  },
  // Bad SQL, bad data and no right to it. Without an adapter, Prisma leaves out their SQLSTATE.
  {
    mysqlErrno: '1048 1052 1054 1062 1064 1136 1142 1143 1146 1264 1292 1305 1406 1451 1452 4025',
    kind: 'permanent',
  },

  // PostgreSQL
  { code: '40001 40P01 25P02', sqlState: '40001 40P01 25P02', kind: 'conflict' },
  { code: POSTGRES_TRANSIENT, sqlState: POSTGRES_TRANSIENT, kind: 'transient' },
  {
    // The wrong number of parameters. PgBouncer gives the same code to its outages.
    sqlState: '08P01',
    only: (error) =>
      field(error, 'routine') === 'exec_bind_message' || says(/bind message /)(error),
    kind: 'permanent',
  },

  // SQLSTATE, which all of these share
  // The server, or a proxy or cluster in its place, cannot say whether the work was committed.
  { sqlState: '08007 40003', kind: 'transient', wrote: 'database' },
  { sqlState: /^(?:08|53)\w{3}$/, kind: 'transient' },
  { sqlState: /^(?:0A|21|22|23|28|3D|3F|42|44|54)\w{3}$/, kind: 'permanent' },

  // pg
  {
    message: anyOf(
      /^(?:Connection terminated|Client has encountered a connection error)/,
      /^(?:timeout exceeded when trying to connect|Query read timeout)$/,
    ),
    kind: 'transient',
  },
  { message: ['Query values must be an array'], kind: 'permanent' },

  // postgres.js
  { code: 'CONNECTION_CLOSED CONNECT_TIMEOUT QUERY_TIMEOUT', kind: 'transient' },
  {
    code: 'UNDEFINED_VALUE NOT_TAGGED_CALL MAX_PARAMETERS_EXCEEDED UNSAFE_TRANSACTION',
    kind: 'permanent',
  },

  // SQLite
  { code: 'SQLITE_BUSY SQLITE_LOCKED', kind: 'transient' },
  { code: /^SQLITE_CONSTRAINT/, kind: 'permanent' },

  // Knex, Sequelize and TypeORM
  { name: 'KnexTimeoutError SequelizeConnectionAcquireTimeoutError', kind: 'transient' },
  { name: 'SequelizeValidationError EntityNotFoundError', kind: 'permanent' },

  // The app's own decision to roll back: Drizzle's `tx.rollback()`, and that of postgres.js
  { name: 'DrizzleError', only: says(/^Rollback$/), kind: 'permanent' },
  { code: 'TRANSACTION_ROLLED_BACK', kind: 'permanent' },
];
