import type { RedisOptions } from 'bullmq';
import { isObject } from '../classify/field.js';
import { readOptions, readRecord, type Readers } from '../settings/read-options.js';
import {
  type Duration,
  type Numeric,
  readBoolean,
  readDuration,
  readFunction,
  readName,
  type Switch,
  wholeNumberReader,
} from '../settings/readers.js';
import { type Reader, RetryConfigError, Setting } from '../settings/setting.js';

/** The options of pg's Pool. They are spelt out, as an app on Redis has no types of pg. */
export interface PostgresOptions {
  /** Holds the queue's tables. Default `'bullmq'`. */
  schema?: string;
  connectionString?: string;
  host?: string;
  port?: number;
  user?: string;
  password?: string;
  database?: string;
  max?: number;
  [option: string]: unknown;
}

export interface DeferredRetryModuleOptions {
  /** The queue's name. Replicas of one service share it; another service needs its own. */
  queue: string;
  /**
   * A `redis://` or `rediss://` URL, or ioredis's options. Keys start with its `keyPrefix`, then
   * `bull:<queue>:`. Give this or `postgres`.
   */
  redis?: string | RedisOptions;
  /** A `postgres://` URL, or the options of pg's Pool, with `schema` (default `'bullmq'`). */
  postgres?: string | PostgresOptions;
  /** Jobs that this process runs at once. Default 10. */
  concurrency?: Numeric;
  /** With `false`, this process only stores jobs. Default `true`. */
  worker?: Switch;
  /** How long a silent worker keeps its jobs before another takes them over. Default `'30s'`. */
  lease?: Duration;
  /** How long `app.close()` lets running jobs finish. Default `'20s'`. */
  shutdownTimeout?: Duration;
  /** How often an idle worker looks for jobs that it was not told of. Default `'5s'`. */
  pollInterval?: Duration;
  /** Gives the running transaction's handle, if there is one, which then stores the jobs. Default: none. */
  transaction?: () => unknown;
  /** Carries a tenant or a trace from each call into its job. Default: none. */
  context?: JobContext;
}

// oxlint-disable-next-line typescript/no-explicit-any -- only the app knows what it saves
export interface JobContext<Data = any> {
  /** Runs in the call, which rejects if it throws. It gives plain data, or undefined if there is none. */
  save(): Data | undefined;
  /**
   * Runs in the worker, around each attempt and the fallback of a job that has data, and must return
   * what `run` does. If it throws, the attempt fails. If it never calls `run`, the job is a dead letter.
   */
  restore(data: Data, run: () => Promise<void>): unknown;
}

export interface QueueSettings {
  queue: string;
  redis?: RedisOptions;
  postgres?: PostgresOptions;
  concurrency: number;
  worker: boolean;
  lease: number;
  shutdownTimeout: number;
  pollInterval: number;
  transaction?: () => unknown;
  context?: JobContext;
}

const HIDDEN = '(not shown)';

const DEFAULTS = {
  concurrency: 10,
  worker: true,
  lease: 30_000,
  shutdownTimeout: 20_000,
  pollInterval: 5000,
};

export function readQueueSettings(options: unknown): QueueSettings {
  const setting = new Setting('DeferredRetryModule');
  const readers: Readers<QueueSettings> = {
    queue: readQueueName,
    redis: connectionReader('url', ['redis', 'rediss']),
    postgres: connectionReader('connectionString', ['postgres', 'postgresql']),
    concurrency: wholeNumberReader(1),
    worker: readBoolean,
    lease: timerReader(1000),
    shutdownTimeout: timerReader(0),
    pollInterval: timerReader(10),
    transaction: readFunction,
    context: readContext,
  };
  const given = readOptions(withoutStrayValues(options, readers), setting, readers);
  if (!given.redis === !given.postgres) {
    const found = given.redis
      ? 'Both are set.'
      : 'Both are undefined, as an unset environment variable is.';
    throw new RetryConfigError(
      `${setting.owner}: set exactly one of redis and postgres, to a URL or the driver's options. ${found}`,
    );
  }
  if (given.transaction && given.redis) {
    setting
      .child('transaction')
      .reject(
        given.transaction,
        'Only a queue on PostgreSQL can join one. Set postgres in place of redis, or remove transaction.',
      );
  }
  const schema = given.postgres?.schema;
  if (schema !== undefined && !/^[a-z_]\w{0,62}$/i.test(schema)) {
    setting
      .child('postgres.schema')
      .reject(schema, 'Use up to 63 letters, digits and underscores.');
  }
  const queue = given.queue ?? readQueueName(undefined, setting.child('queue'));
  return { ...DEFAULTS, ...given, queue };
}

const readContext: Reader<JobContext> = (value, setting) => {
  for (const key of ['save', 'restore'])
    readFunction(readRecord(value, setting)[key], setting.child(key));
  return value as JobContext;
};

/** A URL under a wrong name is refused, and its password must not be shown. */
function withoutStrayValues(options: unknown, known: object): unknown {
  if (!isObject(options)) return options && HIDDEN;
  return Object.fromEntries(
    Object.entries(options).map(([key, value]) => [key, key in known ? value : HIDDEN]),
  );
}

/** A name that both backends store, and a log shows, as it is. */
export const readStoredName: Reader<string> = (value, setting) => {
  const name = readName(value, setting);
  return /^\P{C}{1,200}$/u.test(name)
    ? name
    : setting.reject(value, 'Use at most 200 printable characters.');
};

const readQueueName: Reader<string> = (value, setting) => {
  const name = readStoredName(value, setting);
  return name.includes(':') ? setting.reject(value, 'Use a name without a colon.') : name;
};

function timerReader(leastMs: number): Reader<number> {
  return (value, setting) => {
    const ms = Math.ceil(readDuration(value, setting));
    return ms >= leastMs && ms <= 24 * 3_600_000
      ? ms
      : setting.reject(value, `Use from ${leastMs} ms to '24h'. A number is milliseconds.`);
  };
}

/** The value holds a password, so errors describe it instead of showing it. */
function connectionReader(urlOption: string, schemes: string[]): Reader<Record<string, unknown>> {
  return (value, { owner, option }) => {
    const reject = (problem: string): never => {
      throw new RetryConfigError(
        `${owner}: ${option} is ${problem}. Use a URL that starts with ${schemes[0]}://, or the driver's options.`,
      );
    };
    // The drivers would fail later, with an error that holds the URL or passes for an outage.
    const checked = (options: Record<string, unknown>): Record<string, unknown> => {
      const url = options[urlOption];
      if (typeof url === 'string' && url.includes('://') && !isUrl(url)) {
        reject('a malformed URL: check the port, and percent-encode any # / or ? in the password');
      }
      return options;
    };
    if (typeof value === 'string') {
      const [, scheme, rest] = /^(\w+)(:\/\/.*)$/.exec(value.trim()) ?? [];
      if (!schemes.includes(scheme?.toLowerCase())) reject('not such a URL');
      return checked({ [urlOption]: scheme.toLowerCase() + rest });
    }
    if (!isObject(value) || Array.isArray(value)) {
      return reject('neither a string nor an options object');
    }
    if ('connect' in value) reject('a client, but the queue opens and closes its own connections');
    return checked(
      Object.fromEntries(Object.entries(value).filter(([, item]) => item !== undefined)),
    );
  };
}

/** pg's URL for a socket has a user and no host. */
function isUrl(text: string): boolean {
  return URL.canParse(text.replace(/^(postgres.*)@\//, '$1@socket/'));
}
