import type { WriteKind } from '../../classify/classification.js';
import type { Operation } from '../operation.js';
import { activeScope, type Scope } from '../scope.js';
import { logOf, type WriteLog, type Writer } from './write-log.js';

/** These change the app's own data. A job is at least once by contract, so they do not stop one. */
const TO_STORE: readonly WriteKind[] = ['database', 'redis', 'transaction'];

/** A side effect that a repeat would duplicate. It counts from the moment that it begins. */
export class Write {
  retracted = false;
  protected logs: WriteLog[] = [];
  /** The incoming request on whose behalf it has an effect. */
  private request: Operation | undefined = undefined;

  /**
   * Enters the write with everyone whose repeat would duplicate it. `scope` is `storage.getStore()`
   * as it is: work left over from an ended attempt still writes on behalf of its call. `key` is the
   * write's `Idempotency-Key`.
   */
  constructor(
    scope: Scope | undefined,
    readonly kind: WriteKind,
    readonly key?: string,
  ) {
    const toStore = TO_STORE.includes(kind);
    let [inCall, keyedForAll] = [false, false];
    let keyed: WriteLog[] | undefined;
    for (let each = scope; each; each = each.parent) {
      const { operation } = each;
      const hasKey = (key ?? operation.idempotencyKey) !== undefined;
      const aboveChoice = keyed !== undefined && key !== undefined;
      const keyedWrites = hasKey ? each.keyedWrites : undefined;
      if (keyedWrites) (keyed ??= []).push(keyedWrites);
      inCall ||= operation.attempts !== undefined;
      if (aboveChoice) {
        // A repeat from here would choose afresh, and could take the key to another dependency.
        this.logs.push(logOf(operation));
      } else if (keyedForAll || isKeyedByMessage(each, key)) {
        // No repeat can duplicate it, but its request has still had an effect.
      } else if (key !== undefined && keeps(each, key)) {
        // The key is the same however often the calls beneath its owner repeat.
        this.logs = operation.keyKeptBy === 'none' ? [logOf(operation)] : [];
        keyedForAll = operation.keyKeptBy === 'all';
      } else if (!operation.idempotent) {
        const ownLog = toStore && !inCall ? operation.writesOutsideCalls : undefined;
        if (!(toStore && operation.durable)) this.logs.push(ownLog ?? logOf(operation));
      } else if (operation.keyless || !hasKey) {
        // Safe to repeat, and not thanks to a key that a repeat from further out would change.
        break;
      }
      if (operation.effects === undefined) continue;
      if (kind !== 'transaction') this.affect(operation);
      break;
    }
    if (keyed) this.logs.push(...keyed);
    for (const log of this.logs) log.add(kind, 1);
  }

  /** For a PUT or a DELETE. A repeat is harmless, but its request must not be cut off halfway. */
  static harmless(scope: Scope): Write {
    const write = new Write(undefined, 'http');
    write.affect(activeScope(scope)?.bounds.request as Operation | undefined);
    return write;
  }

  /** It counts in `log` too, for as long as it does for that log's operation. */
  enter(log: WriteLog): void {
    this.logs.push(log);
    log.add(this.kind, 1);
  }

  countsFor({ writes }: Operation): boolean {
    return writes !== undefined && this.logs.includes(writes);
  }

  /** Whether it holds back everyone that `other` still can. */
  covers(other: Write): boolean {
    const holds = (log: WriteLog): boolean => log.operation.finished || this.logs.includes(log);
    return other.request === this.request && other.logs.every(holds);
  }

  /** There is proof that the write had no effect. */
  retract(): void {
    this.retracted = true;
    this.request?.retractEffect!();
    this.request = undefined;
    this.allowRepeat();
  }

  /** For an RPC that was answered. It may be made again, though it may have had an effect. */
  allowRepeat(): void {
    this.leave(() => true);
  }

  /** A flag now stands for the write, which goes on counting only for those that ignore flags. */
  leaveToFlag(): void {
    this.leave(({ operation }) => !operation.ignoresFlags);
  }

  /** It no longer holds `writer` back. */
  excuse(writer: Writer): void {
    this.leave(({ operation }) => operation === writer);
  }

  protected leave(leaves: (log: WriteLog) => boolean): void {
    for (const log of this.logs) if (leaves(log)) log.add(this.kind, -1);
    this.logs = this.logs.filter((log) => !leaves(log));
  }

  private affect(request: Operation | undefined): void {
    this.request = request;
    if (request) request.effects!++;
  }
}

/** For a write of which nothing more will be heard, or whose sender judges it alone. */
export function beginWrite(scope: Scope | undefined, kind: WriteKind, key?: string): Write {
  return new Write(scope, kind, key);
}

/** A key from the message itself is sent again by its next delivery. */
function isKeyedByMessage({ operation }: Scope, key: string | undefined): boolean {
  const isMessage = operation.effects !== undefined;
  return isMessage && key !== undefined && operation.delivery?.carries(key) === true;
}

/** Whether every run of the scope's operation would send this same key. */
function keeps({ operation }: Scope, key: string): boolean {
  const { idempotencyKey, args, finished } = operation;
  if (idempotencyKey !== undefined && key.includes(idempotencyKey)) return true;
  return args !== undefined && !finished && operation.leftovers!.keys.has(args, key);
}
