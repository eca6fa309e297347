import type { Scope } from '../../context/scope.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import { currentSender } from '../../wire/sender.js';
import { driver, keepContext } from '../driver.js';
import { symbolField } from '../internals.js';
import { methodOf, type AnyMethod, type Patches } from '../patch.js';
import { targetOf } from '../redis/commands.js';
import { follow, followRead, type Command, type Role } from './command.js';

/** On a command or a pipeline. The offline queue and a cluster send it again, in anybody's context. */
const SEEN = Symbol.for('nestjs-retryable.seen');

type Seen = { [SEEN]?: true };
type Class = { default: { prototype: object } };
type Refusal = { reason: unknown };

interface Pipeline extends Seen {
  readonly isCluster: boolean;
  readonly options: { enableAutoPipelining?: boolean };
  readonly promise: Promise<unknown>;
  readonly _transactions: number;
  _queue: Command[];
  reject(error: unknown): void;
}

type Send<Self> = (
  this: Self,
  command: Command & Seen,
  stream?: unknown,
  node?: unknown,
) => unknown;

export const ioredis = driver({
  name: 'ioredis',
  lost: 'Writes to Redis through ioredis are not seen, and may be repeated.',
  files: [
    [/\/ioredis[^/]*\/built\/Redis\.js$/, patchClient],
    [/\/ioredis[^/]*\/built\/Pipeline\.js$/, patchPipeline],
    [/\/ioredis[^/]*\/built\/cluster\/index\.js$/, patchCluster],
  ],
});

function patchClient(patches: Patches, { default: { prototype } }: Class): void {
  methodOf(prototype, 'sendCommand');
  patches.replace<Send<unknown>>(prototype, 'sendCommand', (send, isActive) => {
    return function (command, stream, node) {
      // A command with a stream is a pipeline's, which has entered its write.
      const scope = isActive() && isNew(command) && !stream ? currentSender() : undefined;
      const refusal = scope && patches.tryStep(() => watchCommand(scope, command, undefined));
      if (!refusal) return send.call(this, command, stream, node);
      command.reject(refusal.reason);
      return command.promise;
    };
  });
}

function patchCluster(patches: Patches, exports: Class): void {
  patchClient(patches, exports);
  // A pipeline waits there until the cluster's slots are known.
  keepContext(patches, exports.default.prototype, 'delayUntilReady');
}

/** A pipeline of the user's counts from its `exec`. An automatic one has the commands of many calls. */
function patchPipeline(patches: Patches, { default: { prototype } }: Class): void {
  for (const name of ['sendCommand', 'exec']) methodOf(prototype, name);
  patches.replace<Send<Pipeline>>(prototype, 'sendCommand', (add, isActive) => {
    return function (command) {
      const scope = isActive() && this.options.enableAutoPipelining ? currentSender() : undefined;
      const callbacks = scope && autoCallbacksOf(this);
      const refusal = callbacks && patches.tryStep(() => watchCommand(scope, command, this));
      if (!refusal) return add.call(this, command);
      // ioredis 5 has listed its callback already. What is thrown here rejects the caller's promise.
      callbacks.length = this._queue.length;
      throw refusal.reason;
    };
  });
  patches.replace<AnyMethod<Pipeline>>(prototype, 'exec', (exec, isActive) => {
    return function (...args) {
      // Within a transaction, `exec` only adds the command of that name.
      const scope = isActive() && !this._transactions && isNew(this) ? currentSender() : undefined;
      const refusal = scope && patches.tryStep(() => watchPipeline(scope, this));
      if (refusal) {
        this.reject(refusal.reason);
        this._queue = [];
      }
      return exec.apply(this, args);
    };
  });
}

/** A frozen command cannot be marked, and must still be sent. */
function isNew(sent: Seen): boolean {
  try {
    return !sent[SEEN] && (sent[SEEN] = true);
  } catch {
    return true;
  }
}

/** Undefined for a pipeline of the user's, and null for an automatic one that has been sent. */
function autoCallbacksOf(pipeline: Pipeline): unknown[] | null | undefined {
  if (!pipeline.options.enableAutoPipelining) return undefined;
  return symbolField(pipeline, 'callbacks') as unknown[] | null | undefined;
}

function watchCommand(
  scope: Scope,
  command: Command,
  pipeline: Pipeline | undefined,
): Refusal | undefined {
  const target = targetOf(command.name, command.args, 0);
  return watch(scope, target, command, 'single', pipeline);
}

/** One write stands for all of a pipeline, which is sent in one piece. */
function watchPipeline(scope: Scope, pipeline: Pipeline): Refusal | undefined {
  const { _queue: commands } = pipeline;
  const last = commands.at(-1);
  if (!last || autoCallbacksOf(pipeline) !== undefined) return undefined;
  let target: string | undefined;
  for (const { name, args } of commands) target ??= targetOf(name, args, 0);
  const isExec = last.name === 'exec' && commands.every((one) => one.inTransaction || one === last);
  return watch(scope, target, last, isExec ? 'exec' : 'last', pipeline);
}

function watch(
  scope: Scope,
  target: string | undefined,
  command: Command,
  role: Role,
  pipeline: Pipeline | undefined,
): Refusal | undefined {
  if (target === undefined) {
    followRead(command);
    return undefined;
  }
  const write = admitWrite(scope, 'redis', target);
  if ('reason' in write) return write;
  follow(command, write, pipeline?.isCluster ? 'resendable' : role);
  // A cluster turns down a pipeline whose keys are on several nodes, and tells none of its commands.
  if (pipeline?.isCluster) {
    pipeline.promise.catch((error: unknown) => write.outcome ?? write.hadNoEffect(error));
  }
  return undefined;
}
