import { words } from '../../classify/row.js';
import { BROKEN, Tokens, type Dialect } from './tokens.js';

/** What the keywords of some SQL say that it does. */
export interface Scan {
  /** The tables whose rows it can change, in lower case. '' stands for one that it does not name. */
  readonly tables: string[];
  /** It is more than one plain statement, so a refusal does not prove that it has done nothing. */
  compound: boolean;
  /** What it does to an open transaction. With `'maybe'` it may commit it, among other things. */
  ends: 'commit' | 'rollback' | 'maybe' | undefined;
  /** It leaves a transaction open. */
  begins: boolean;
  /** That transaction cannot write. */
  readOnly?: true;
}

const UNKNOWN = '';
const MOST_TABLES = 32;

const READS = new Set(
  words(`
    VALUES TABLE SHOW HELP USE RESET DISCARD DECLARE FETCH MOVE CLOSE LISTEN UNLISTEN DEALLOCATE
    SAVEPOINT RELEASE VACUUM CHECKPOINT`),
);
const CHANGES = new Set(words('INSERT REPLACE UPDATE DELETE MERGE'));
/** What may stand between such a word and its table. */
const MODIFIERS = new Set(words('INTO FROM ONLY IGNORE LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK'));
const NAME = /^["\w$\x80-\uffff]/;
const MAY_BEGIN = /^\s*(?:begin|start|\/\*|--|set\b[^;]*;)/i;

/** A quick test for SQL that is of interest only if it opens a transaction. */
export function mayBegin(sql: string): boolean {
  return MAY_BEGIN.test(sql);
}

/** Takes time linear in the length of `sql`. What it cannot judge is a write to an unknown table. */
export function scan(sql: string, dialect: Dialect): Scan {
  const result: Scan = { tables: [], compound: false, ends: undefined, begins: false };
  const tokens = new Tokens(sql, dialect);
  const scanner = new Scanner(tokens, result, /into/i.test(sql));
  for (let count = 0; tokens.next() !== '';) {
    if (tokens.current === ';') continue;
    if (count++ > 0) {
      result.compound = true;
      // What went before this `BEGIN`, or comes after this `ROLLBACK`, is not taken back with the rest.
      if (result.ends || /^(?:BEGIN|START)$/.test(tokens.current)) result.ends = 'maybe';
    }
    scanner.statement();
    tokens.skipStatement();
    if (tokens.current === BROKEN) scanner.unknown();
  }
  if (result.compound && result.ends) result.ends = 'maybe';
  return result;
}

class Scanner {
  constructor(
    private readonly tokens: Tokens,
    private readonly result: Scan,
    private readonly mayHaveInto: boolean,
  ) {}

  /** Reads as much of the current statement as it takes to judge it. */
  statement(): void {
    const { tokens } = this;
    while (tokens.current === '(') tokens.next();
    const first = tokens.current;
    if (first === 'SELECT') return this.mayHaveInto ? this.query(false) : undefined;
    if (CHANGES.has(first)) return this.change();
    if (READS.has(first)) return;
    switch (first) {
      case 'WITH':
        this.result.compound = true;
        return this.query(true);
      case 'BEGIN':
      case 'START':
        return this.begin();
      case 'COMMIT':
      case 'END':
        return this.end('commit');
      case 'ROLLBACK':
      case 'ABORT':
        return this.end('rollback');
      case 'EXPLAIN':
      case 'DESCRIBE':
      case 'DESC':
      case 'ANALYZE':
        return this.explain();
      case 'SET':
        return this.set();
      case 'COPY':
        return this.copy();
      case 'PREPARE':
        // From here on, another session can commit it.
        if (tokens.next() === 'TRANSACTION') this.result.ends = 'maybe';
        return;
      case 'LOCK':
      case 'UNLOCK':
        return this.commitsInMysql();
      case 'CREATE':
        return this.create();
      default:
        return this.unknown();
    }
  }

  unknown(): void {
    this.writes(UNKNOWN);
    this.result.compound = true;
    this.commitsInMysql();
  }

  private commitsInMysql(): void {
    if (this.tokens.dialect === 'mysql') this.result.ends = 'maybe';
  }

  private writes(table: string): void {
    const { tables } = this.result;
    const name = tables.length < MOST_TABLES ? table : UNKNOWN;
    if (!tables.includes(name)) tables.push(name);
  }

  /** A query can write by `INTO`, and one with `WITH` by a statement before or after a bracket. */
  private query(withChanges: boolean): void {
    const { tokens } = this;
    for (let before = ''; !tokens.atEnd;) {
      const token = tokens.current;
      // `SEARCH` and `CYCLE` put a name of the user's before the statement, and a locking read has `FOR`.
      const starts =
        token === 'UPDATE' ? !/^(?:FOR|KEY|DO|THEN|AS|\.)$/.test(before) : before !== '.';
      if (withChanges && CHANGES.has(token) && starts && before !== 'THEN') this.change(true);
      else if (token !== 'INTO') tokens.next();
      else if (tokens.next()[0] !== '@') this.writes(UNKNOWN);
      before = token;
    }
  }

  /** In a `WITH`, such a word may also be a function or a column. */
  private change(mayBeName: boolean = false): void {
    const { tokens } = this;
    const verb = tokens.current;
    tokens.next();
    if (mayBeName && !NAME.test(tokens.current)) return;
    while (MODIFIERS.has(tokens.current)) tokens.next();
    const table = this.name();
    // MySQL's UPDATE and DELETE can change every table that they join.
    const mayJoin = tokens.dialect === 'mysql' && (verb === 'UPDATE' || verb === 'DELETE');
    this.writes(mayJoin && this.joins() ? UNKNOWN : table);
  }

  private joins(): boolean {
    const { tokens } = this;
    if (tokens.current === 'AS') tokens.next();
    const isAlone = (): boolean =>
      tokens.atEnd || /^(?:SET|WHERE|ORDER|LIMIT)$/.test(tokens.current);
    if (isAlone() || tokens.current === ',') return !isAlone();
    tokens.next();
    return !isAlone();
  }

  /** Reads a table's name, with its schema if it has one. */
  private name(): string {
    const { tokens } = this;
    const parts: string[] = [];
    do {
      if (!NAME.test(tokens.current)) return UNKNOWN;
      parts.push(tokens.current.replace(/^"/, ''));
    } while (tokens.next() === '.' && tokens.next());
    return parts.join('.').toLowerCase();
  }

  private begin(): void {
    const { tokens } = this;
    const isStart = tokens.current === 'START';
    const second = tokens.next();
    // MariaDB's `BEGIN NOT ATOMIC` is a block of statements, and `START REPLICA` no transaction.
    if (isStart ? second !== 'TRANSACTION' : second === 'NOT') return this.unknown();
    this.result.begins = true;
    while (!tokens.atEnd) if (tokens.next() === 'ONLY') this.result.readOnly = true;
    this.commitsInMysql();
  }

  private end(how: 'commit' | 'rollback'): void {
    const { tokens, result } = this;
    if (/^(?:WORK|TRANSACTION)$/.test(tokens.next())) tokens.next();
    if (tokens.current === 'TO') return;
    if (tokens.current === 'PREPARED') return this.unknown();
    result.ends = how;
    result.begins = tokens.current === 'AND' && tokens.next() === 'CHAIN';
  }

  /** Only with `ANALYZE` is the statement run. */
  private explain(): void {
    const { tokens } = this;
    for (let runs = false; !tokens.atEnd; tokens.next()) {
      const token = tokens.current;
      runs ||= token === 'ANALYZE' || token === 'ANALYSE';
      if (token === 'TABLE') this.commitsInMysql();
      const isStatement =
        CHANGES.has(token) || /^(?:SELECT|WITH|CREATE|EXECUTE|REFRESH)$/.test(token);
      if (isStatement) return runs ? this.statement() : undefined;
    }
  }

  private set(): void {
    const { tokens } = this;
    // MariaDB's `SET STATEMENT a = 1 FOR ...` runs what follows.
    const wraps = tokens.next() === 'STATEMENT';
    for (; !tokens.atEnd; tokens.next()) {
      if (/AUTOCOMMIT$|^PASSWORD$/.test(tokens.current)) this.commitsInMysql();
      if (!wraps || tokens.current !== 'FOR') continue;
      return tokens.next() === 'SET' ? this.unknown() : this.statement();
    }
  }

  private copy(): void {
    const { tokens } = this;
    if (tokens.next() === '(') return this.query(true);
    const table = this.name();
    while (!tokens.atEnd && tokens.current !== 'TO' && tokens.current !== 'FROM') tokens.next();
    if (tokens.current !== 'TO') this.writes(table);
  }

  /** A store that makes its table as it starts must not stop the retry of a connection. */
  private create(): void {
    const { tokens } = this;
    for (let count = 0; count < 4 && !tokens.atEnd; count++) {
      if (tokens.next() === 'IF') return this.commitsInMysql();
    }
    this.unknown();
  }
}
