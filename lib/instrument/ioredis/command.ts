import { textField } from '../../classify/field.js';
import { noteNoWrite, type WatchedWrite } from '../../context/writes/watched-write.js';
import { ignoreErrors } from '../patch.js';
import { isRefusal } from '../redis/commands.js';

export interface Command {
  readonly name: string;
  readonly args: unknown[];
  readonly inTransaction: boolean;
  readonly promise: Promise<unknown>;
  resolve: (reply: unknown) => unknown;
  reject: (error: unknown) => void;
  /** Called each time that the command is written to a socket. */
  toWritable: (socket: unknown) => unknown;
}

/** What the command is that a write's outcome is read from. */
export type Role =
  | 'single'
  /** The last of a pipeline. Whatever its answer, the others may have run. */
  | 'last'
  /** The `EXEC` of a pipeline that is one transaction. */
  | 'exec'
  /** Part of a cluster's pipeline, which may be sent again even after it has been rejected. */
  | 'resendable';

/** Closes `write` when `command` settles, before its promise or its callback does. */
export function follow(command: Command, write: WatchedWrite, role: Role): void {
  const { resolve, reject, toWritable } = command;
  // After a reconnect ioredis sends it again, and the second answer says nothing of the first run.
  let sends = 0;
  const close = (noEffect: boolean, error: unknown): void => {
    // A command that has timed out is settled again by its late reply.
    if (write.outcome) return;
    if (noEffect) write.hadNoEffect(error);
    else write.failed(error);
  };
  command.toWritable = (socket) => (sends++, toWritable.call(command, socket));
  command.resolve = (reply) => {
    // A watched key has changed, so the transaction was not run.
    const discarded = role === 'exec' && reply === null && sends === 1;
    ignoreErrors(() => (discarded ? close(true, undefined) : write.done()));
    return resolve.call(command, reply);
  };
  command.reject = (error) => {
    ignoreErrors(() => close(hadNoEffect(error, role, sends), error));
    reject.call(command, error);
  };
}

function hadNoEffect(error: unknown, role: Role, sends: number): boolean {
  // One that times out stays in the offline queue, and runs when the connection is back.
  if (sends === 0)
    return role !== 'resendable' && !/timed? ?out/i.test(textField(error, 'message'));
  const isReply = textField(error, 'name') === 'ReplyError';
  return role === 'single' && sends === 1 && isReply && isRefusal(error);
}

/** Keeps the error of a read from being taken for that of another call's write. */
export function followRead(command: Command): void {
  const { reject } = command;
  command.reject = (error) => (noteNoWrite(error), reject.call(command, error));
}
