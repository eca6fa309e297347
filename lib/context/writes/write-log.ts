import type { WriteKind } from '../../classify/classification.js';
import type { MethodWrites, TracedWrite } from './method-writes.js';

export type TransactionState = 'open' | 'inDoubt' | 'committed' | 'rolledBack';

/** One who may repeat its work, and so must know what that has written. */
export interface Writer {
  /** Made at its first write. */
  writes: WriteLog | undefined;
  /** A call's: what it shares with the other calls of its method. */
  readonly methodWrites?: MethodWrites;
  /** It may repeat its work even though something beneath has raised the flag. */
  readonly ignoresFlags?: boolean;
  readonly finished: boolean;
}

/** The writes that a repeat of one operation would duplicate. */
export class WriteLog {
  count = 0;
  /** Those that a limiter may have made for another call, in this one's context. */
  doubtful: Set<TracedWrite> | undefined = undefined;
  /** The transaction of someone else's in which the operation has run a statement. */
  guestOf: { readonly dead: boolean; readonly state: TransactionState } | undefined = undefined;
  private readonly byKind: Partial<Record<WriteKind, number>> = {};

  constructor(readonly operation: Writer) {}

  /** That of the earliest write that still counts. An open transaction matters less than its writes. */
  get kind(): WriteKind | undefined {
    if (this.byKind.stray) return 'stray';
    const kinds = (Object.keys(this.byKind) as WriteKind[]).filter((kind) => this.byKind[kind]);
    return kinds.find((kind) => kind !== 'transaction') ?? kinds[0];
  }

  get undoubted(): number {
    return this.count - (this.doubtful?.size ?? 0);
  }

  add(kind: WriteKind, change: 1 | -1): void {
    this.count += change;
    this.byKind[kind] = (this.byKind[kind] ?? 0) + change;
  }
}

export function logOf(operation: Writer): WriteLog {
  return (operation.writes ??= new WriteLog(operation));
}

export function hasWritten({ writes }: Writer): boolean {
  return writes !== undefined && writes.count > 0;
}
