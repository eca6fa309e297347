import { Injectable } from '@nestjs/common';
import { Backoff, Retryable } from 'nestjs-retryable';
import { createTransport } from 'nodemailer';

@Injectable()
export class Mailer {
  private readonly smtp = createTransport(process.env.SMTP_URL);

  @Retryable({ maxAttempts: 4, backoff: Backoff.exponential('1s') })
  async send(to: string, subject: string, text: string): Promise<void> {
    await this.smtp.sendMail({ from: 'shop@example.com', to, subject, text });
  }
}
