const LONGEST_NAME = 200;

/** As nearly every name is. It has nothing to hide or to escape. */
const PLAIN = /^[\w.-]*$/;
const QUERY = /\?.*/s;
/** Only for a name with a slash: in `Class.method#2`, the `#` starts no fragment. */
const QUERY_OR_FRAGMENT = /[?#].*/s;
const CREDENTIALS = /(?<=\/\/)[^/]*@|(?<=^|\s)[^/\s:]*:[^/\s]*@/g;
/** Line breaks, terminal escapes, direction marks and halves of surrogate pairs. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;

/**
 * A method's or dependency's name as events, logs and labels show it. A name made at run time may
 * be a whole URL, or text that a client sent.
 */
export function publicName(name: string): string {
  if (name.length <= LONGEST_NAME && PLAIN.test(name)) return name;
  return name
    .replace(name.includes('/') ? QUERY_OR_FRAGMENT : QUERY, '')
    .replace(CREDENTIALS, '')
    .slice(0, LONGEST_NAME)
    .replace(UNPRINTABLE, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`);
}
