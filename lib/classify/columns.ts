import { field, isObject, items, text, textField, type Thrown } from './field.js';

/** A value or several, or nothing where the error has no such thing. */
type Cell = string | unknown[] | false | undefined;

/** What a row can select errors by. */
export interface Columns {
  name: Cell;
  code: Cell;
  message: Cell;
  httpStatus: Cell;
  /** Its class and those above. A minifier renames them, so give another column too if there is one. */
  className: Cell;
  /** Stripe, OpenAI and Anthropic say here what went wrong. */
  type: Cell;
  /** The codes in the body of a failed response. */
  bodyCode: Cell;
  /** 'throttled' or 'retry', where the AWS SDK itself would try again. */
  awsAdvice: Cell;
  smtpReply: Cell;
  sqlState: Cell;
  /** mysql2 knows MySQL's names only: it gives MariaDB's own errors a wrong `code`, or none. */
  mysqlErrno: Cell;
  /** Prisma's driver adapters put their own word for an error in its cause, a plain object. */
  prismaKind: Cell;
  mongoCode: Cell;
  mongoLabel: Cell;
}

export function columnsOf(error: Thrown): Columns {
  const name = text(error.name);
  const code = text(error.code);
  const isPrisma = name.startsWith('PrismaClient');
  const isMongo = name.startsWith('Mongo');
  // The database's own code: PostgreSQL's SQLSTATE, or MySQL's number.
  const passedOn = isPrisma ? codeWithinPrisma(error) : name === '' && text(error.originalCode);
  return {
    name,
    code: isPrisma ? code || text(error.errorCode) : code,
    message: text(error.message),
    httpStatus: digits(error.status ?? error.statusCode),
    className: classNames(error.constructor),
    type: text(error.type),
    bodyCode: isObject(error.response) && bodyCodes(error.response as Thrown),
    awsAdvice: isObject(error.$metadata) && awsAdvice(error),
    smtpReply: digits(error.responseCode),
    sqlState: text(sqlState(error, code, passedOn)),
    mysqlErrno: error.sqlState === undefined ? passedOn : digits(error.errno),
    prismaKind: name === '' && text(error.kind),
    mongoCode: isMongo && digits(error.code),
    mongoLabel: isMongo && mongoLabels(error),
  };
}

const LONGEST_BODY = 4096;
const MOST_ANCESTORS = 4;

function digits(value: unknown): string | undefined {
  return typeof value === 'number' ? String(value) : undefined;
}

export function mongoLabels(error: unknown): unknown[] {
  return items(field(error, 'errorLabels'), 8);
}

/** A class, and those that it extends. */
function classNames(constructor: unknown): string[] | undefined {
  if (constructor === Error || constructor === TypeError) return undefined;
  const names: string[] = [];
  let type = constructor;
  while (typeof type === 'function' && type !== Error && names.length < MOST_ANCESTORS) {
    names.push(type.name);
    type = Object.getPrototypeOf(type);
  }
  return names;
}

function bodyCodes(response: Thrown): unknown[] | undefined {
  const details = field(parsed(response.data ?? response.body), 'error');
  if (!isObject(details)) return undefined;
  // OpenAI's form, then Google's older and newer ones.
  const reasons = [...items(field(details, 'errors'), 4), ...items(field(details, 'details'), 4)];
  return [field(details, 'code'), ...reasons.map((each) => field(each, 'reason'))];
}

/** got leaves a body as text, and any client does as bytes for a download. */
function parsed(sent: unknown): unknown {
  const body = Buffer.isBuffer(sent) ? sent.toString('utf8', 0, LONGEST_BODY) : sent;
  if (typeof body !== 'string') return body;
  if (body.length > LONGEST_BODY || !/^\s*\{\s*"error"/.test(body)) return undefined;
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** The SDK goes by the service's model, and tries again once it has corrected its clock. */
function awsAdvice({ $metadata, $retryable }: Thrown): string | undefined {
  if (field($retryable, 'throttling') === true) return 'throttled';
  return isObject($retryable) || field($metadata, 'clockSkewCorrected') ? 'retry' : undefined;
}

function sqlState(error: Thrown, code: string, passedOn: unknown): unknown {
  if (passedOn) return error.kind === 'mysql' ? error.state : passedOn;
  // An application's own five-digit code is no SQLSTATE, so the driver's mark must be there too.
  return error.sqlState ?? (code !== '' && typeof error.severity === 'string' && code);
}

/** Where Prisma has no code of its own, the database's is in `meta` or only in the message. */
function codeWithinPrisma(error: Thrown): string | undefined {
  const inMessage = /(?:Postgres|Mysql)Error \{ code: "?(\w{4,5})/;
  return textField(error.meta, 'code') || inMessage.exec(textField(error, 'message', 8192))?.[1];
}
