import { field, isObject } from '../../classify/field.js';
import { FLAG_HEADER, hasFlag } from '../../classify/headers.js';

// A Nest reply has no metadata, and a client takes one with an unknown field for a foreign payload.
// `status` is the one field that every client accepts and none reads, so the flag travels there.
// Only on Kafka, whose deserializer is given the whole message, is it a header.

export interface Reply {
  err?: unknown;
  response?: unknown;
  isDisposed?: boolean;
  status?: string;
}

type Deserializer = { deserialize(...args: unknown[]): unknown };

/** Stands in for the `response` of a flagged error, which transports hand on and Nest ignores. */
const FLAGGED = Symbol.for('nestjs-retryable.flaggedReply');

export function isFlagged(reply: Reply): boolean {
  return reply.response === FLAGGED;
}

/** Lets the flag reach the reply's callback, until the returned function is called. */
export function listenForFlags(client: { deserializer?: Deserializer }): () => void {
  const current = client.deserializer;
  if (!current) return () => {};
  const reader = current instanceof FlagReader ? current : new FlagReader(current);
  client.deserializer = reader;
  reader.listeners++;
  return () => {
    if (--reader.listeners === 0 && client.deserializer === reader)
      client.deserializer = reader.own;
  };
}

class FlagReader implements Deserializer {
  listeners = 0;

  constructor(readonly own: Deserializer) {}

  deserialize(...args: unknown[]): unknown {
    const reply = this.own.deserialize(...args);
    const mark = (reply: unknown): unknown => markFlagged(reply, field(args[0], 'headers'));
    return typeof field(reply, 'then') === 'function'
      ? (reply as PromiseLike<unknown>).then(mark)
      : mark(reply);
  }
}

function markFlagged(reply: unknown, headers: unknown): unknown {
  if (!isObject(reply) || !field(reply, 'err')) return reply;
  const flagged = field(reply, 'status') === FLAG_HEADER || hasFlag(headers);
  return flagged ? { ...reply, response: FLAGGED } : reply;
}
