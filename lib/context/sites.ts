/** The metadata under which a class lists where our decorators were put. */
export const SITES = Symbol.for('nestjs-retryable.sites');

export interface ListedSite {
  readonly target: object;
  readonly key: string | symbol;
  /** What the decorator has wrapped. */
  readonly method: unknown;
}
