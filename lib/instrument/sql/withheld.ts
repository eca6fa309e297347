/** Why a statement must not be sent. */
export interface Withheld {
  readonly reason: unknown;
  /**
   * It is a `COMMIT`: send a `ROLLBACK` before giving the error. Knex would give the connection back
   * to its pool as it is, for the next user to commit.
   */
  readonly rollBack?: boolean;
}
