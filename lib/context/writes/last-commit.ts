export type Step = 'firstWrite' | 'commit';

/** For a method which has declared that one commit is its last effect, and whose record that marks done. */
export interface LastCommit {
  /** False once the record has its outcome. A timer that the method has started keeps its context for good. */
  readonly awaited: boolean;
  /** The method has joined a transaction. Gives what is to be done when its work there has ended. */
  join(transaction: object): Promise<() => Promise<void>>;
  /** Does what must come before `step` in the transaction of a pg client, if that is the method's. */
  before(step: Step, client: object, isOpen: () => boolean): Promise<void>;
  /** Is told of each statement in a transaction that the method has opened. */
  note(sql: string, transaction: object): void;
}

interface Run {
  readonly parent: Run | undefined;
  readonly operation: { readonly lastCommit?: LastCommit };
}

/** Those of the methods that are around `scope`. */
export function lastCommitsIn(scope: Run | undefined): LastCommit[] {
  const commits: LastCommit[] = [];
  for (; scope; scope = scope.parent) {
    const { lastCommit } = scope.operation;
    if (lastCommit?.awaited) commits.push(lastCommit);
  }
  return commits;
}
