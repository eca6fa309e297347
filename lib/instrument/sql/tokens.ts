export type Dialect = 'postgres' | 'mysql';

/** Stands for quoted text. */
const TEXT = "'";
/** Stands for the rest of SQL whose quote or comment never ends. */
export const BROKEN = '?!';

/** Each match is a word or one other character. MySQL runs what is in a `/*!` comment. */
const NEXT: Record<Dialect, RegExp> = {
  postgres:
    /[\w\x80-\uffff][\w$\x80-\uffff]*|--|\/\*|\$(?:[a-z_\x80-\uffff][\w\x80-\uffff]*)?\$|\S/gi,
  mysql: /[\w$@\x80-\uffff]+|--(?![^\0-\x20])|\/\*(?:M?!\d*)?|\*\/|\S/g,
};
/** As `NEXT`, for no more than can end the statement or hide its end. `$` may be part of a name. */
const NEXT_END: Record<Dialect, RegExp> = {
  postgres: /[;'"]|--|\/\*|(?<![\w$\x80-\uffff])\$(?:[a-z_\x80-\uffff][\w\x80-\uffff]*)?\$/gi,
  mysql: /[;'"`#]|--(?![^\0-\x20])|\/\*(?:M?!\d*)?/g,
};
const LINE_END: Record<Dialect, RegExp> = { postgres: /[\n\r]/g, mysql: /\n/g };
const NESTING = /\/\*|\*\//g;
const QUOTE_OR_ESCAPE: Record<string, RegExp> = { "'": /['\\]/g, '"': /["\\]/g };
const ESCAPING_PREFIX = /(?:^|[^\w$])e$/i;

/** Reads SQL once, from left to right, past its comments and quoted text. */
export class Tokens {
  /** A word in capitals, one other character, a name with its opening quote, `TEXT`, `BROKEN` or ''. */
  current = '';
  private at = 0;

  constructor(
    private readonly sql: string,
    readonly dialect: Dialect,
  ) {}

  next(): string {
    return (this.current = this.read(NEXT[this.dialect]));
  }

  /** Goes to the `;` of this statement, if it is not there. */
  skipStatement(): void {
    if (this.atEnd) return;
    // Nothing can be hidden after the last `;`.
    if (!this.sql.includes(';', this.at)) this.at = this.sql.length;
    do this.current = this.read(NEXT_END[this.dialect]);
    while (!this.atEnd);
  }

  get atEnd(): boolean {
    return this.current === ';' || this.current === '' || this.current === BROKEN;
  }

  private read(pattern: RegExp): string {
    for (;;) {
      const token = this.find(pattern);
      if (token === '--' || (token === '#' && this.dialect === 'mysql')) {
        this.find(LINE_END[this.dialect]);
      } else if (token === '/*') {
        if (!this.skipComment()) return BROKEN;
      } else if (token === "'" || token === '"' || (token === '`' && this.dialect === 'mysql')) {
        return this.readQuoted(token);
      } else if (this.dialect === 'postgres' && token.length > 1 && token[0] === '$') {
        return this.skipPast(token) ? TEXT : BROKEN;
      } else if (token !== '*/' && !token.startsWith('/*')) {
        return token.toUpperCase();
      }
    }
  }

  private find(pattern: RegExp): string {
    pattern.lastIndex = this.at;
    const match = pattern.exec(this.sql);
    this.at = match ? pattern.lastIndex : this.sql.length;
    return match?.[0] ?? '';
  }

  private skipPast(end: string): boolean {
    const found = this.sql.indexOf(end, this.at);
    this.at = found < 0 ? this.sql.length : found + end.length;
    return found >= 0;
  }

  private skipComment(): boolean {
    if (this.dialect === 'mysql') return this.skipPast('*/');
    for (let depth = 1; depth > 0;) {
      const mark = this.find(NESTING);
      if (mark === '') return false;
      depth += mark === '/*' ? 1 : -1;
    }
    return true;
  }

  private readQuoted(quote: string): string {
    const { sql, at: start } = this;
    const escapes =
      this.dialect === 'mysql'
        ? quote !== '`'
        : quote === "'" && ESCAPING_PREFIX.test(sql.slice(Math.max(0, start - 3), start - 1));
    // A doubled quote stands for one.
    do {
      if (!(escapes ? this.skipEscaped(quote) : this.skipPast(quote))) return BROKEN;
    } while (sql[this.at] === quote && ++this.at);
    return quote === "'" ? TEXT : `"${sql.slice(start, this.at - 1)}`;
  }

  private skipEscaped(quote: string): boolean {
    for (let mark; (mark = this.find(QUOTE_OR_ESCAPE[quote])) !== ''; this.at++) {
      if (mark === quote) return true;
    }
    return false;
  }
}
