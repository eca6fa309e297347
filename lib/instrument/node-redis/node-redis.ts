import { field, textField } from '../../classify/field.js';
import { runDetached } from '../../context/detached.js';
import type { Scope } from '../../context/scope.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import { noteNoWrite } from '../../context/writes/watched-write.js';
import { currentSender } from '../../wire/sender.js';
import { driver, keepContext } from '../driver.js';
import { methodOf, type AnyMethod, type Patches } from '../patch.js';
import { sendPromised, type NoEffect } from '../outcome.js';
import { isRefusal, targetOf } from '../redis/commands.js';

type Class = { default: { prototype: object } };
type Queued = { args: unknown[] };
type AddCommand = (this: unknown, args: unknown[], options?: { signal?: AbortSignal }) => unknown;

// The errors of node-redis have neither a name nor a code, only a class.
const ERROR_REPLIES = ['ErrorReply', 'SimpleError', 'BlobError'];
/** These end only a command that is still to be written. Others end one that awaits its reply. */
const NEVER_RUN = [
  'AbortError',
  'TimeoutError',
  'CommandTimeoutDuringMaintenanceError',
  'ClientClosedError',
  'ClientOfflineError',
  'WatchError',
];

const REFUSED: NoEffect = { error: wasRefused };
const REFUSED_OR_UNSENT: NoEffect = {
  error: (error) =>
    wasRefused(error) || neverRan(error) || textField(error, 'message') === 'The queue is full',
};
const UNSENT: NoEffect = { error: neverRan };
/** In node-redis 4, the `null` with which `EXEC` tells of a changed key is not yet a `WatchError`. */
const UNSENT_OR_DISCARDED: NoEffect = { ...UNSENT, value: (replies) => field(replies, 2) === null };

export const nodeRedis = driver({
  name: 'node-redis',
  lost: 'Writes to Redis through node-redis are not seen, and may be repeated.',
  files: [
    [/\/@redis\/client\/dist\/lib\/client\/commands-queue\.js$/, patchQueue],
    [/\/@redis\/client\/dist\/lib\/client\/index\.js$/, patchBatches],
    [
      /\/@redis\/client\/dist\/lib\/client\/pool\.js$/,
      (patches, { RedisClientPool }) => keepContext(patches, RedisClientPool.prototype, 'execute'),
    ],
  ],
});

/** Every single command ends here, whether it is a client's, a pool's, a cluster's or a sentinel's. */
function patchQueue(patches: Patches, { default: { prototype } }: Class): void {
  methodOf(prototype, 'addCommand');
  patches.replace<AddCommand>(prototype, 'addCommand', (add, isActive) => {
    return function (args, options) {
      const scope = isActive() ? currentSender() : undefined;
      if (!scope) return add.call(this, args, options);
      const send = (): unknown => add.call(this, args, options);
      // The `signal` of node-redis 4 also aborts a command that has been sent.
      const noEffect = options?.signal?.aborted === false ? REFUSED : REFUSED_OR_UNSENT;
      return watch(patches, scope, [{ args }], send, noEffect);
    };
  });
}

/** A `MULTI` or a pipeline is one write, so that it is sent whole or not at all. */
function patchBatches(patches: Patches, { default: { prototype } }: Class): void {
  const isVersion4 = 'multiExecutor' in prototype;
  for (const name of isVersion4 ? ['multiExecutor'] : ['_executeMulti', '_executePipeline']) {
    patches.wrap<AnyMethod>(prototype, name, (execute, client, args) => {
      const scope = currentSender();
      if (!scope) return execute.apply(client, args);
      // Detached, or the queue would count each of its commands again.
      const send = (): unknown => runDetached(() => execute.apply(client, args));
      const isMultiOf4 = isVersion4 && args[2] !== undefined;
      return watch(
        patches,
        scope,
        args[0] as Queued[],
        send,
        isMultiOf4 ? UNSENT_OR_DISCARDED : UNSENT,
      );
    });
  }
}

function watch(
  patches: Patches,
  scope: Scope,
  commands: Queued[],
  send: () => unknown,
  noEffect: NoEffect,
): unknown {
  const write = patches.tryStep(() => {
    let target: string | undefined;
    for (const { args } of commands) target ??= targetOf(args[0], args, 1);
    return target === undefined ? null : admitWrite(scope, 'redis', target);
  });
  if (write === undefined) return send();
  return write ? sendPromised(write, send, noEffect) : (send() as Promise<unknown>).catch(failRead);
}

function failRead(error: unknown): never {
  noteNoWrite(error);
  throw error;
}

function wasRefused(error: unknown): boolean {
  return ERROR_REPLIES.includes(classOf(error)) && isRefusal(error);
}

function neverRan(error: unknown): boolean {
  return NEVER_RUN.includes(classOf(error));
}

function classOf(error: unknown): string {
  return (field(error, 'constructor') as { name?: string } | undefined)?.name ?? '';
}
