import { field, fieldAt, isObject, items, numberField, textField } from './field.js';

/** What is read once of each error, since most columns need it. */
export interface Basics {
  name: string;
  code: string;
  message: string;
}

type Reader = (error: unknown, basics: Basics) => unknown;

/** What a row can select errors by. Each gives a string or a list, and anything else fits no row. */
export const COLUMNS = {
  name: (_, { name }) => name,
  code: (error, { name, code }) => code || (isPrisma(name) && field(error, 'errorCode')),
  message: (_, { message }) => message,
  /** A minifier renames classes, so a row needs another column too wherever there is one. */
  className: classNames,
  /** Stripe, OpenAI and Anthropic leave `name` as 'Error', and say it here. */
  type: (error) => field(error, 'type'),
  /** The codes in the body of a failed response. */
  bodyCode: bodyCodes,
  awsAdvice,
  smtpReply: (error) => numberField(error, 'responseCode')?.toString(),
  sqlState,
  mysqlErrno,
  /** Prisma's driver adapters put their own word for an error in its cause. */
  prismaKind: (error) => field(error, 'kind'),
  mongoCode: (error, { name }) => isMongo(name) && numberField(error, 'code')?.toString(),
  mongoLabel: (error, { name }) => isMongo(name) && mongoLabels(error),
} satisfies Record<string, Reader>;

const MOST_ANCESTORS = 4;
const LONGEST_BODY = 4096;

const isPrisma = (name: string): boolean => name.startsWith('PrismaClient');
const isMongo = (name: string): boolean => name.startsWith('Mongo');

export function mongoLabels(error: unknown): unknown[] {
  return items(field(error, 'errorLabels'), 8);
}

/** The error's class, and those that it extends. */
function classNames(error: unknown): unknown[] {
  const names: unknown[] = [];
  try {
    let type: unknown = (error as object).constructor;
    while (typeof type === 'function' && type !== Error && names.length < MOST_ANCESTORS) {
      names.push(type.name);
      type = Object.getPrototypeOf(type);
    }
  } catch {
    // A revoked proxy has no class.
  }
  return names;
}

function bodyCodes(error: unknown): unknown[] | undefined {
  const response = field(error, 'response');
  if (!isObject(response)) return undefined;
  const details = field(parsed(field(response, 'data') ?? field(response, 'body')), 'error');
  if (!isObject(details)) return undefined;
  // OpenAI's form, then Google's older and newer ones.
  const reasons = [...items(field(details, 'errors'), 4), ...items(field(details, 'details'), 4)];
  return [field(details, 'code'), ...reasons.map((each) => field(each, 'reason'))];
}

/** got leaves a body as text. */
function parsed(body: unknown): unknown {
  if (typeof body !== 'string') return body;
  if (body.length > LONGEST_BODY || !/^\s*\{\s*"error"/.test(body)) return undefined;
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** What the AWS SDK itself would retry, by the service's model or having corrected its clock. */
function awsAdvice(error: unknown): string | undefined {
  const metadata = field(error, '$metadata');
  if (metadata === undefined) return undefined;
  const trait = field(error, '$retryable');
  if (field(trait, 'throttling') === true) return 'throttled';
  return isObject(trait) || field(metadata, 'clockSkewCorrected') === true ? 'retry' : undefined;
}

function sqlState(error: unknown, basics: Basics): string | undefined {
  const state =
    textField(error, 'sqlState') ||
    // An application's own five-digit code is no SQLSTATE, so the driver's mark must be there too.
    (basics.code && textField(error, 'severity') && basics.code) ||
    (field(error, 'kind') === 'mysql' ? textField(error, 'state') : passedOnCode(error, basics));
  return state.length === 5 ? state : undefined;
}

/** mysql2 knows MySQL's names only: it gives MariaDB's own errors a wrong `code`, or none. */
function mysqlErrno(error: unknown, basics: Basics): string | undefined {
  if (field(error, 'sqlState') === undefined) return passedOnCode(error, basics);
  return numberField(error, 'errno')?.toString();
}

/** The database's own code in an error of Prisma: PostgreSQL's SQLSTATE, or MySQL's number. */
function passedOnCode(error: unknown, { name }: Basics): string {
  // The cause of a driver adapter's error is a plain object.
  if (name === '') return textField(error, 'originalCode');
  if (!isPrisma(name)) return '';
  const inMeta = fieldAt(error, 'meta', 'code');
  if (typeof inMeta === 'string') return inMeta;
  const message = textField(error, 'message', 8192);
  return /(?:Postgres|Mysql)Error \{ code: "?(\w{4,5})/.exec(message)?.[1] ?? '';
}
