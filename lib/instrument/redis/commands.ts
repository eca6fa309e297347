import { textField } from '../../classify/field.js';
import { words } from '../../classify/row.js';

// A write is a command whose repeat adds up. SET, DEL, EXPIRE and their like leave the same state
// however often they run, and scripts are what rate limiters and locks send on every request.

/** Given a command's arguments, gives its key if it is a write. */
type KeyIfWrite = (args: readonly unknown[]) => unknown;

const BY_FIRST_KEY = words(`
  append decr decrby getdel incr incrby incrbyfloat increx hgetdel hincrby hincrbyfloat
  linsert lpush lpushx rpush rpushx lpop rpop blpop brpop
  lmove blmove lmovem blmovem rpoplpush brpoplpush
  spop zincrby zpopmax zpopmin bzpopmax bzpopmin zmove bzmove
  xadd publish spublish swapdb arinsert arring
  json.arrappend json.arrinsert json.arrpop json.strappend json.toggle
  json.numincrby json.nummultby json.numpowby
  ts.add ts.madd ts.incrby ts.decrby
  cf.add cf.insert cf.del cms.incrby topk.add topk.incrby tdigest.add tdigest.merge
`);

const ZADD_OPTION = /^(?:nx|xx|gt|lt|ch)$/i;

const first: KeyIfWrite = (args) => args[0];
const when =
  (addsUp: (args: readonly unknown[]) => boolean): KeyIfWrite =>
  (args) =>
    addsUp(args) ? args[0] : undefined;
const is = (word: string) => (arg: unknown) => String(arg).toLowerCase() === word;
const storesIntoSource = when(([to, ...from]) => from.some((key) => String(key) === String(to)));
/** `0 99` and `-100 -1` cap a list, but `1 -1` takes one more item each time. */
const shrinksEachTime = (start: unknown, stop: unknown): boolean =>
  Number(start) > 0 || Number(stop) < -1;

const WRITES = new Map<string, KeyIfWrite>([
  ...BY_FIRST_KEY.map((name) => [name, first] as const),
  ['lmpop', (args) => args[1]],
  ['zmpop', (args) => args[1]],
  ['blmpop', (args) => args[2]],
  ['bzmpop', (args) => args[2]],
  ['bitfield', when((args) => args.slice(1).some(is('incrby')))],
  ['ft.sugadd', when((args) => is('incr')(args[3]))],
  [
    'zadd',
    when((args) => is('incr')(args.find((arg, at) => at > 0 && !ZADD_OPTION.test(String(arg))))),
  ],
  ['zunionstore', storesIntoSource],
  ['zinterstore', storesIntoSource],
  // A count of 0 removes every match.
  ['lrem', when(([, count]) => Number(count) !== 0)],
  ['ltrim', when(([, start, stop]) => shrinksEachTime(start, stop))],
  ['json.arrtrim', when(([, , start, stop]) => shrinksEachTime(start, stop))],
  // `0 -101` and `100 -1` cap a set, but `0 9` takes ten more members each time.
  ['zremrangebyrank', when(([, start, stop]) => Number(start) < 0 === Number(stop) < 0)],
  // `>` takes new entries, where an id reads the consumer's pending ones again.
  [
    'xreadgroup',
    (args) => (args.some(is('>')) ? args[args.findIndex(is('streams')) + 1] : undefined),
  ],
]);

/** The name and key of a command that is a write. Its arguments begin at `args[from]`. */
export function targetOf(
  name: unknown,
  args: readonly unknown[],
  from: number,
): string | undefined {
  const command = String(name).toLowerCase();
  const key = WRITES.get(command)?.(from === 0 ? args : args.slice(from));
  return key === undefined ? undefined : `${command} ${key as string}`;
}

/** Whether an error reply is Redis's own. A proxy that has lost Redis's answer sends one too. */
export function isRefusal(errorReply: unknown): boolean {
  return !/upstream|connection|timed? ?out/i.test(textField(errorReply, 'message'));
}
