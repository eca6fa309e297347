import { Injectable } from '@nestjs/common';
import { isTransient, Retryable, RetryContext } from 'nestjs-retryable';

@Injectable()
export class Crm {
  private token?: Promise<string>;

  @Retryable({ retryOn: [401, isTransient], attemptTimeout: '10s' })
  async addContact(email: string): Promise<unknown> {
    const token = (this.token ??= RetryContext.detached(() => this.logIn()));
    const response = await fetch(`${process.env.CRM_URL}/contacts`, {
      method: 'POST',
      headers: { authorization: `Bearer ${await token}` },
      body: new URLSearchParams({ email }),
    });
    // A late 401 must not discard a newer token.
    if (response.status === 401 && this.token === token) this.token = undefined;
    if (!response.ok) throw new Error('No contact added');
    return response.json();
  }

  private async logIn(): Promise<string> {
    try {
      const response = await fetch(`${process.env.CRM_URL}/oauth/token`, {
        method: 'POST',
        headers: { authorization: `Basic ${process.env.CRM_CREDENTIALS}` },
        body: new URLSearchParams({ grant_type: 'client_credentials' }),
        signal: AbortSignal.timeout(5000),
      });
      if (!response.ok) throw new Error('No token', { cause: response });
      return ((await response.json()) as { access_token: string }).access_token;
    } catch (error) {
      this.token = undefined;
      throw error;
    }
  }
}
