// Jobs and records are stored under a class's name. A minifier calls the class `r` in one build and
// `t` in the next, and what the first build stored is then never found again.

interface Named {
  readonly name: string;
}

const LONGEST_MINIFIED_NAME = 3;
/** Compilers and people put a space before the brace, or a line break after it. */
const WITHOUT_SPACES = /^class\b[^{]*(?<!\s)\{(?!\s)/;
/** esbuild's `var r = class {`, with `minifyIdentifiers` alone. */
const ANONYMOUS = /^class (?:\{|extends )/;
/** tsx drops spaces too, but keeps every name. A minifier gives a parameter one letter. */
const LONG_PARAMETER = /\b(?:async [\w$]+|constructor)\((?:[\w$]+,\s?)*[\w$]{2,}[,)]/;

export const KEEP_NAMES = "have the minifier keep class names (esbuild's keepNames)";

/** A short name alone proves nothing: `Db` and `S3` are real ones. */
export function hasMinifiedName(type: Named): boolean {
  const { name } = type;
  if (name.length > LONGEST_MINIFIED_NAME) return false;
  const source = Function.prototype.toString.call(type);
  const minified = WITHOUT_SPACES.test(source) || (ANONYMOUS.test(source) && /^[^A-Z]/.test(name));
  return minified && !LONG_PARAMETER.test(source) && name === nameInSource(type);
}

/** `keepNames` overwrites `name`. Only the error of a call without `new` shows what it was. */
function nameInSource(type: Named): string {
  let message = '';
  try {
    (type as unknown as () => void)();
  } catch (error) {
    ({ message } = error as Error);
  }
  return /^Class constructor (\S+) cannot/.exec(message)?.[1] ?? type.name;
}
