// What differs between BullMQ on Redis and on PostgreSQL: how to connect, how to stay usable through
// an outage, and which failures prove that nothing was written. The public types lead here, so this
// file names no type that BullMQ 5 lacks.
import type { Query } from '../../transaction/sql.js';

export type Bullmq = typeof import('bullmq');

/** The arguments of `Queue.add`. */
export type NewJob = [
  name: string,
  data: object,
  options: { jobId: string; removeOnComplete: true },
];

/** Connections for one BullMQ Queue or Worker. */
export interface Link {
  /** Spread into the constructor's options. */
  readonly options: { connection: unknown; prefix?: string };
  /** The constructor's last argument: a backend's factory in BullMQ 6, a connection's class in 5. */
  readonly factory: unknown;
  /** Closes the connections at once, whatever the state of the server. */
  destroy(): void;
}

export interface ProducerLink extends Link {
  /** Calls `send` once a command would leave at once, and rejects if the next try to connect fails. */
  whenConnected<T>(send: () => Promise<T>): Promise<T>;
  provesNothingWritten(error: unknown): boolean;
  /** A command went unanswered. For a link whose every command would take that same connection. */
  reconnect?(): void;
  /** On PostgreSQL: which database the queue is in. */
  identify?(): Promise<string>;
}

export interface Backend {
  readonly bullmq: Bullmq;
  /** Fails a command rather than hold it back, so that nothing is sent after its caller gave up. */
  forProducer(): ProducerLink;
  /** Keeps trying, so that the outcome of an attempt is recorded after an outage. */
  forWorker(): Link;
  /** On PostgreSQL: the query that adds a job on any connection, and its values. */
  queryFor?(queue: string, job: NewJob): Promise<[Query, unknown[]]>;
}

export type ReportFault = (error: Error) => void;

/** How long the backend may be silent before a command fails. */
export const CONFIRM_WITHIN_MS = 5000;

/**
 * For the drivers' own timers, which replace a connection that is silent from the start. It is long
 * since they also count time in a pool's queue, and time for which a burst blocked the event loop.
 */
export const CONNECT_WITHIN_MS = 15_000;
