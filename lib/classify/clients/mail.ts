import { field, textField } from '../field.js';
import type { Row } from '../row.js';

/** nodemailer names the SMTP command on each error. A child process's error has a command too. */
const isSmtp = (error: unknown): boolean => /^[A-Z]{3}/.test(textField(error, 'command'));

const wasConnecting = (error: unknown): boolean =>
  isSmtp(error) &&
  (field(error, 'syscall') === 'connect' ||
    /^(?:Connection timeout|Greeting never|Client network socket)/.test(
      textField(error, 'message'),
    ));

/** nodemailer. The first digit of a reply says whether to try again (RFC 5321, section 4.2.1). */
export const MAIL_ERRORS: Row[] = [
  { smtpReply: /^4\d\d$/, only: isSmtp, kind: 'transient' },
  { smtpReply: /^5\d\d$/, only: isSmtp, kind: 'permanent' },
  { code: 'EENVELOPE EMESSAGE EAUTH EREQUIRETLS', only: isSmtp, kind: 'permanent' },
  { code: 'ENOAUTH EMAXRECIPIENTS EFILEACCESS EURLACCESS', kind: 'permanent' },
  {
    code: 'ESOCKET ETLS',
    only: (error) => isSmtp(error) && /certificate|wrong version/.test(textField(error, 'message')),
    kind: 'permanent',
    unsent: true,
  },
  { code: 'EDNS ETLS', only: isSmtp, kind: 'transient', unsent: true },
  { code: 'ESOCKET ETIMEDOUT', only: wasConnecting, kind: 'transient', unsent: true },
  // The error is the same whether the connection was lost before the message or after it.
  { code: 'ESOCKET ETIMEDOUT ECONNECTION', only: isSmtp, kind: 'transient', wrote: 'email' },
];
