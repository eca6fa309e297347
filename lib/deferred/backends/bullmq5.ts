// All that sets BullMQ 5 apart. It knows only Redis, brings its own ioredis, and keeps in its
// scripts and connections what 6 keeps in a backend.
import type { Redis } from 'ioredis';
import type { Bullmq } from './backend.js';

interface Connection {
  readonly _client: Redis;
  on(event: 'error', listener: () => void): this;
  close(force: boolean): Promise<void>;
}

type ConnectionClass = new (options: object, extraOptions: object) => Connection;

export function isBullmq5(bullmq: Bullmq): boolean {
  return !('createRedisBackend' in bullmq);
}

/** Early releases ask for Redis's version despite `skipVersionCheck`, and stay broken if it is down. */
export function uncheckedConnection({ RedisConnection }: Bullmq): ConnectionClass {
  return class extends (RedisConnection as unknown as ConnectionClass) {
    getRedisVersion(): string {
      return RedisConnection.minimumVersion;
    }
  };
}

/**
 * A client of BullMQ's own ioredis, since the app's may be 4, or absent. BullMQ has to make it: a
 * bundle has no path by which to find that copy.
 */
export function clientOfBullmq(bullmq: Bullmq, options: object): Redis {
  const asGiven = { blocking: false, skipWaitingForReady: true, skipVersionCheck: true };
  return new (uncheckedConnection(bullmq))(options, asGiven).on('error', () => {})._client;
}

/** What moves a job: its `backend`, or in BullMQ 5 its `scripts`, which take the same arguments. */
export function moverOf<T>(job: object, backend: T | undefined): T {
  return backend ?? (job as { scripts: T }).scripts;
}

/** What a worker has open: its `backend`, or in BullMQ 5 two connections. */
export function connectionsOf(worker: object): Omit<Connection, '_client'>[] {
  const { backend, connection, blockingConnection } = worker as Record<string, Connection>;
  return backend ? [backend] : [connection, blockingConnection];
}

/** Closing removes a connection's listeners. If it was still connecting, it then emits an error. */
export function keepListeningWhenClosed(worker: object): void {
  for (const connection of connectionsOf(worker)) {
    const close = connection.close.bind(connection);
    connection.close = (force) => close(force).finally(() => connection.on('error', () => {}));
  }
}
