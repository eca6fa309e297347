import { setTimeout as sleep } from 'node:timers/promises';
import { errorsWithin } from '../classify/causes.js';
import { textField } from '../classify/field.js';
import { RetryConfigError } from '../settings/setting.js';
import { clientOf } from './clients.js';
import { guarded, type Query } from './sql.js';

const PROBLEMS = {
  unknown:
    'is not that of a known client. Pass the transaction of pg, TypeORM, Prisma, Drizzle, Kysely, Knex or MikroORM.',
  none: "is in no transaction, or its transaction has ended. Pass the one that the client's transaction callback is given, or a pg client after BEGIN.",
  ended:
    'has ended, since the callback of joinTransaction has returned. Await the call inside it, or make it in RetryContext.detached().',
  elsewhere:
    'is on another database than the queue or the store, or not on PostgreSQL. Keep both in one PostgreSQL database, or make the call after the commit.',
};

/** What TypeORM, Prisma, Knex and MikroORM say of a statement that comes too late. */
const HAS_ENDED =
  /runner already released|Transaction (?:already closed|not found|query already complete|is already (?:committed|rolled back))/i;
/** Our schema, function or table is missing there, or the server cannot read PostgreSQL's SQL. */
const NOT_OURS = /^(?:3F000|42883|42P01|42000|SQLITE_ERROR)$/;

function joinError(problem: keyof typeof PROBLEMS, cause?: unknown): RetryConfigError {
  return new RetryConfigError(`The transaction's handle ${PROBLEMS[problem]}`, { cause });
}

/** Where a queue or a store is, as `DATABASE_ID` gives it. */
export class Database {
  private id: Promise<string> | undefined = undefined;

  /** `ask` also creates the schema, which the user's transaction must not have to. */
  constructor(private readonly ask: () => Promise<string>) {}

  identify(): Promise<string> {
    return (this.id ??= this.ask().catch((error: unknown) => {
      this.forget();
      throw error;
    }));
  }

  forget(): void {
    this.id = undefined;
  }
}

/** A transaction of the user's, in which the library runs statements of its own. */
export class JoinedTransaction {
  private ended = false;
  private readonly client: NonNullable<ReturnType<typeof clientOf>>;
  private readonly pending = new Set<Promise<unknown>>();

  /** `isRunning` is for a handle that outlives its transaction, as a client of a pool does. */
  constructor(
    readonly handle: unknown,
    private readonly isRunning: () => boolean = () => true,
  ) {
    const client = clientOf(handle);
    if (!client) throw joinError('unknown');
    if (!client.mayBeOpen(handle)) throw joinError('none');
    this.client = client;
  }

  get isOpen(): boolean {
    return !this.ended && this.handleIsOpen;
  }

  private get handleIsOpen(): boolean {
    return this.isRunning() && this.client.mayBeOpen(this.handle);
  }

  /** Keeps the transaction from ending until `work` has settled, even if nobody awaits that. */
  hold<T>(work: () => Promise<T>): Promise<T> {
    if (this.ended) return Promise.reject(joinError('ended'));
    const result = work();
    const settled = (): unknown => this.pending.delete(result);
    this.pending.add(result);
    result.then(settled, settled);
    // A promise of its own, so that a failure which nobody handles is still reported.
    return result.then();
  }

  async end(): Promise<void> {
    while (this.pending.size > 0) await Promise.allSettled(this.pending);
    this.ended = true;
  }

  /** Gives the query's value, or undefined if it has no row. `onSend` is told the statement's text. */
  async run(
    database: Database,
    query: Query,
    values: readonly unknown[],
    onSend?: (sql: string) => void,
  ): Promise<string | undefined> {
    const sql = guarded(query, values, await database.identify());
    onSend?.(sql);
    let answer = await this.send(sql, database);
    // On a coarse clock, such as PGlite's, a statement can have the time of its `BEGIN`.
    if (answer === 'none') answer = await sleep(2).then(() => this.send(sql, database));
    if (answer === 'elsewhere') database.forget();
    if (answer === 'none' || answer === 'elsewhere') throw joinError(answer);
    return answer?.slice('='.length);
  }

  private async send(sql: string, database: Database): Promise<string | null> {
    // If nobody awaits the call, the connection may by now be in another's transaction.
    if (!this.handleIsOpen) throw joinError('none');
    try {
      const result = await this.client.run(this.handle, sql);
      return (Array.isArray(result) ? result : result.rows)[0].answer as string | null;
    } catch (error) {
      for (const each of errorsWithin(error)) {
        if (HAS_ENDED.test(textField(each, 'message'))) throw joinError('none', error);
        if (!codesOf(each).some((code) => NOT_OURS.test(code))) continue;
        database.forget();
        throw joinError('elsewhere', error);
      }
      throw error;
    }
  }
}

function codesOf(error: unknown): string[] {
  return ['code', 'sqlState', 'originalCode'].map((key) => textField(error, key));
}
