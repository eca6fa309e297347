// What differs between BullMQ on Redis and on PostgreSQL: how to connect, how to stay usable through
// an outage, and which failures prove that nothing was written. The public types lead here, so this
// file names no type that BullMQ 5 lacks.
export type Bullmq = typeof import('bullmq');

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
  /** Resolves once a command can be sent, and rejects if the next try to connect fails. */
  connected(): Promise<void> | undefined;
  provesNothingWritten(error: unknown): boolean;
}

export interface Backend {
  readonly bullmq: Bullmq;
  /** Fails a command rather than hold it back, so that nothing is sent after its caller gave up. */
  forProducer(): ProducerLink;
  /** Keeps trying, so that the outcome of an attempt is recorded after an outage. */
  forWorker(): Link;
}

export type ReportFault = (error: Error) => void;

/** How long the backend has to confirm a command. */
export const CONFIRM_WITHIN_MS = 5000;
