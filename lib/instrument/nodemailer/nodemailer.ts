import type { Readable } from 'node:stream';
import { field, textField } from '../../classify/field.js';
import { neverConnected } from '../../classify/unsent.js';
import type { Scope } from '../../context/scope.js';
import { originOf } from '../../context/writes/borrowed.js';
import { admitWrite } from '../../context/writes/late-writes.js';
import type { WatchedWrite } from '../../context/writes/watched-write.js';
import { currentSender } from '../../wire/sender.js';
import { driver, inThisScope } from '../driver.js';
import type { Instrument } from '../instrument.js';
import { failUnsent, followOutcome } from '../outcome.js';
import { ignoreErrors, wrapOwn, type AnyMethod, type Patches } from '../patch.js';

interface MailerClass {
  prototype: object;
}

interface Mail {
  data: unknown;
  message: object;
}

/** The transports that hand the message to a mail server, as a stream. */
const STREAMS_TO_SERVER = ['SMTP', 'SMTP (pool)', 'Sendmail'];
/** These only build the message, or send it in an HTTP request, which is a write already. */
const NO_WRITE_OF_ITS_OWN = ['JSONTransport', 'StreamTransport', 'SESTransport'];

const commonJs = driver({
  name: 'nodemailer',
  lost: 'Emails are not seen, and may be sent again.',
  files: [[/\/nodemailer\/(?:lib|dist\/cjs)\/mailer\/index\.js$/, patchMailer]],
});

/**
 * Nothing shows whether an app has loaded nodemailer's ESM build, so it is imported, which reaches into
 * a bundle too. Not by the package's own name, which an app's tests often mock.
 */
export const nodemailer: Instrument<{ default?: MailerClass }> = {
  ...commonJs,
  load: () =>
    import('nodemailer/lib/mailer')
      // In a release with no `exports`, webpack finds only the file's full name.
      .catch(() => import('nodemailer/lib/mailer/index.js'))
      .catch(() => ({})),
  install(patches, { default: Mailer }) {
    // A bundler that is told to leave the package out may put an empty module in its place.
    if (Mailer?.prototype) patchMailer(patches, Mailer);
    return commonJs.install(patches);
  },
};

function patchMailer(patches: Patches, { prototype }: MailerClass): void {
  patches.wrap<AnyMethod>(prototype, 'sendMail', (sendMail, mailer, args) => {
    const transport = field(mailer, 'transporter') as object;
    const name = textField(transport, 'name');
    if (STREAMS_TO_SERVER.includes(name) && !Object.hasOwn(transport, 'send')) {
      patches.tryStep(() => patchTransport(patches, Object.getPrototypeOf(transport)));
      return sendMail.apply(mailer, args);
    }
    const scope = NO_WRITE_OF_ITS_OWN.includes(name) ? undefined : currentSender();
    const write = scope && patches.tryStep(() => admitMessage(scope, args[0]));
    if (!write) return sendMail.apply(mailer, args);
    if ('reason' in write) return failUnsent(args, write.reason);
    return followOutcome(sendMail, mailer, args, closerForPlugin(write, scope));
  });
}

function patchTransport(patches: Patches, prototype: object): void {
  patches.wrap<AnyMethod>(prototype, 'send', (send, transport, args) => {
    const [mail, callback] = args as [Mail, AnyMethod];
    const scope = currentSender();
    const write = scope && patches.tryStep(() => admitMessage(scope, mail.data));
    // A pool calls back in the context of whoever has opened the connection.
    if (!write) return send.call(transport, mail, inThisScope(callback));
    if ('reason' in write) return failUnsent(args, write.reason);
    const mayHaveLeft = patches.tryStep(() => watchReading(mail.message)) ?? (() => true);
    return followOutcome(send, transport, args, (error) => close(write, error, mayHaveLeft()));
  });
}

function admitMessage(scope: Scope, message: unknown): ReturnType<typeof admitWrite> {
  return admitWrite(scope, 'email', ignoreErrors(() => JSON.stringify(field(message, 'to'))) ?? '');
}

/** The error is the same whether a connection is lost before the message or after it. Its stream knows. */
function watchReading(message: object): () => boolean {
  const streams: Readable[] = [];
  wrapOwn(message, 'createReadStream', (create, _, args) => {
    const stream = create.apply(message, args) as Readable;
    streams.push(stream);
    return stream;
  });
  return () => streams.some((stream) => stream.readableDidRead !== false);
}

/** Most plugins call an HTTP API. That request then stands for the message, and knows more of its fate. */
function closerForPlugin(write: WatchedWrite, scope: Scope): (error: unknown) => void {
  const earlier = scope.lastResponse;
  return (error) => {
    const response = scope.lastResponse === earlier ? undefined : scope.lastResponse;
    if (originOf(error) ?? originOf(response)) write.withdraw();
    else close(write, error, !neverConnected(error));
  };
}

function close(write: WatchedWrite, error: unknown, mayHaveLeft: boolean): void {
  if (!error) write.done();
  else if (mayHaveLeft && !(Number(field(error, 'responseCode')) >= 400)) write.failed(error);
  else write.hadNoEffect(error);
}
