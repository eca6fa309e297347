import { once } from 'node:events';
import { nextTick } from 'node:process';
import type { RedisOptions } from 'bullmq';
import type { Redis } from 'ioredis';
import { type Backend, type Bullmq, CONNECT_WITHIN_MS, type Link } from './backend.js';
import { isBullmq5, uncheckedConnection } from './bullmq5.js';
import { loadIoredis } from './load-ioredis.js';

/** Replies that Redis gives before it runs a script, and ioredis's own refusal to send one. */
const TURNED_AWAY = /^(OOM|READONLY|MISCONF|LOADING|BUSY|NOPERM|NOAUTH|Stream isn't writeable)\b/;

export async function loadRedisBackend(bullmq: Bullmq, given: RedisOptions): Promise<Backend> {
  const createClient = await loadIoredis(bullmq, given);
  const { keyPrefix, ...ownOptions } = given;

  function connect(required: RedisOptions): Redis {
    const options = {
      connectTimeout: CONNECT_WITHIN_MS,
      retryStrategy: (times: number) => Math.min(times * 100, 1000),
      // After a failover, the old primary answers as a replica.
      reconnectOnError: (error: Error) => error.message.startsWith('READONLY'),
      ...ownOptions,
      lazyConnect: false,
      ...required,
    };
    const client = createClient(options);
    batchWrites(client);
    // BullMQ reports errors while it is open; with no listener after that, ioredis would print them.
    return client.on('error', () => {});
  }

  function link(client: Redis, options?: object): Link {
    return {
      // BullMQ's scripts build key names themselves, so it has to apply the prefix.
      options: { connection: client, prefix: `${keyPrefix ?? ''}bull`, ...options },
      factory: bullmq.createRedisBackend,
      destroy: () => client.disconnect(),
    };
  }

  return {
    bullmq,
    forWorker: () => link(connect({ enableOfflineQueue: true, maxRetriesPerRequest: null })),
    forProducer() {
      const client = connect({
        enableOfflineQueue: false,
        autoResendUnfulfilledCommands: false,
        maxRetriesPerRequest: 0,
        socketTimeout: CONNECT_WITHIN_MS,
      });
      client.on('close', () => clearSocketTimeout(client));
      let connecting: Promise<void> | undefined;
      const nextConnection = async (): Promise<void> => {
        try {
          await once(client, 'ready');
        } finally {
          // A backlog then fails on this one try, and not a window of it on each of the next.
          setImmediate(() => (connecting = undefined));
        }
      };
      return {
        // Without both, a Queue made while Redis is down waits for it, or stays broken.
        ...link(client, { skipWaitingForReady: true, skipVersionCheck: true }),
        ...(isBullmq5(bullmq) && { factory: uncheckedConnection(bullmq) }),
        whenConnected: (send) =>
          client.status === 'ready' ? send() : (connecting ??= nextConnection()).then(send),
        reconnect: () => client.stream.destroy(),
        provesNothingWritten: (error) => TURNED_AWAY.test((error as Error).message),
      };
    },
  };
}

/** Sends the commands of one tick in one write, which otherwise is a busy queue's largest cost. */
function batchWrites(client: Redis): void {
  const send = client.sendCommand.bind(client);
  client.sendCommand = (...command) => {
    const { stream } = client;
    if (stream?.writableCorked === 0) {
      stream.cork();
      nextTick(() => stream.uncork());
    }
    return send(...command);
  };
}

/** ioredis 5 leaves it running, to cut the next connection or keep the process from exiting. */
function clearSocketTimeout(client: object): void {
  const timed = client as { socketTimeoutTimer?: NodeJS.Timeout };
  clearTimeout(timed.socketTimeoutTimer);
  timed.socketTimeoutTimer = undefined;
}
