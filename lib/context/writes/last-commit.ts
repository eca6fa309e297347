/** For a method which has declared that one commit is its last effect, and whose record that marks done. */
export interface LastCommit {
  /** False once the record has its outcome. A timer that the method has started keeps its context for good. */
  readonly awaited: boolean;
  /** The method has joined a transaction. Gives what is to be done when its work there has ended. */
  join(transaction: object): Promise<() => Promise<void>>;
  /** A pg client is about to commit writes. Gives what must be done in its transaction first, if anything. */
  beforeCommit(client: object): Promise<void> | undefined;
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
