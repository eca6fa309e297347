import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { SMTPServer } from 'smtp-server';

export interface MailServer {
  url: string;
  /** The recipient of each email that it has taken. */
  recipients: string[];
  stop(): Promise<void>;
}

/** Takes emails on a free loopback port, and delivers none. */
export async function startMailServer(): Promise<MailServer> {
  const recipients: string[] = [];
  const smtp = new SMTPServer({
    disabledCommands: ['AUTH', 'STARTTLS'],
    disableReverseLookup: true,
    onData(message, { envelope }, accept) {
      message.resume().on('end', () => {
        recipients.push(envelope.rcptTo[0].address);
        accept();
      });
    },
  });
  const server = smtp.listen(0, '127.0.0.1');
  await once(server, 'listening');
  return {
    url: `smtp://127.0.0.1:${(server.address() as AddressInfo).port}`,
    recipients,
    stop: () => new Promise((resolve) => smtp.close(resolve)),
  };
}
