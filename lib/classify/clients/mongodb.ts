import { mongoLabels } from '../columns.js';
import { textField } from '../field.js';
import { anyOf, has, type Row } from '../row.js';

/** The errors after which the driver itself tries again, and timeouts. */
const INTERRUPTED = {
  name: `
    MongoNetworkError MongoNetworkTimeoutError MongoServerSelectionError MongoPoolClearedError
    PoolClearedOnNetworkError MongoWaitQueueTimeoutError MongoOperationTimeoutError`,
  mongoCode: '6 7 50 64 89 91 189 262 9001 11600 11602',
  mongoLabel: 'RetryableWriteError',
  kind: 'transient',
} as const;

/** The driver's frames for a read, and for its first connection. A bulk write has a cursor too. */
const READING = anyOf(
  /\b(?:Find|Aggregation|ChangeStream|List\w+)Cursor\.(?:_initialize|getMore) \(/,
  /\b(?:Collection\.(?:distinct|estimatedDocumentCount|count)|Admin\.(?:ping|listDatabases)) \(/,
  /\bTopology\._connect \(/,
);

/** Only the stack names the operation. The label `RetryableWriteError` is put on failed reads too. */
const wroteNothing = (error: unknown): boolean =>
  mongoLabels(error).includes('NoWritesPerformed') || READING.test(textField(error, 'stack', 8192));

/** MongoDB's driver, and Mongoose. */
export const MONGODB_ERRORS: Row[] = [
  { mongoLabel: 'UnknownTransactionCommitResult', kind: 'transient', wrote: 'database' },
  { mongoLabel: 'TransientTransactionError', mongoCode: '112 251', kind: 'conflict', wrote: false },
  // A write concern that can never be met. Like one that times out, it is reported after the write.
  { mongoCode: '79 100', kind: 'permanent', wrote: 'database' },
  { name: 'MongoWriteConcernError', kind: 'transient', wrote: 'database' },
  {
    name: 'MongoParseError MongoInvalidArgumentError BSONError',
    mongoCode: '2 9 13 14 18 66 121 11000 11001',
    kind: 'permanent',
  },

  // When a reply is lost the driver tries again, and throws only its last error. So even "no server
  // was found" may follow a write that was applied. An instrument knows better, where there is one.
  { ...INTERRUPTED, only: wroteNothing, wrote: false },
  { ...INTERRUPTED, wrote: 'database' },
  // Whatever stopped a batch, its earlier documents stay.
  { name: 'MongoBulkWriteError MongoClientBulkWriteError', kind: 'transient', wrote: 'database' },
  // Not the primary, not ready, or shedding load.
  { mongoCode: '134 10107 13435 13436', mongoLabel: 'RetryableError', kind: 'transient' },

  // Mongoose
  {
    name: 'MongooseServerSelectionError',
    message: /^Operation `[^`]*` buffering timed out/,
    kind: 'transient',
    wrote: false,
  },
  { name: 'CastError StrictModeError', only: has('path'), kind: 'permanent' },
  { name: 'DocumentNotFoundError', only: has('numAffected'), kind: 'permanent' },
  { name: 'ValidationError', only: has('_message'), kind: 'permanent' },
];
