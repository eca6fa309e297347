import { SMTPServer } from 'smtp-server';
import { listen } from '../classify/loopback.js';

/** `received` has the recipient of each message that it accepts. With a code it refuses them all. */
export async function startMailServer(responseCode?: number) {
  const received: string[] = [];
  const { server } = new SMTPServer({
    authOptional: true,
    disabledCommands: ['STARTTLS'],
    disableReverseLookup: true,
    onData(message, { envelope }, done) {
      message.resume().on('end', () => {
        if (responseCode) return done(Object.assign(new Error('No'), { responseCode }));
        received.push(envelope.rcptTo[0].address);
        done();
      });
    },
  }).on('error', () => {});
  return { port: await listen(server), received };
}
