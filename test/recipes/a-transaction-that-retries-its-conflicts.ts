import { ConflictException, Injectable } from '@nestjs/common';
import { Backoff, Retryable } from 'nestjs-retryable';
import { DataSource } from 'typeorm';

@Injectable()
export class Bank {
  constructor(private readonly db: DataSource) {}

  @Retryable({ maxAttempts: 10, backoff: Backoff.exponential('20ms') })
  async transfer(from: string, to: string, cents: number): Promise<void> {
    await this.db.transaction('SERIALIZABLE', async (manager) => {
      const accounts = manager.getRepository<{ id: string; balance: number }>('account');
      const { balance } = await accounts.findOneByOrFail({ id: from });
      if (balance < cents) throw new ConflictException('Not enough money');
      await accounts.decrement({ id: from }, 'balance', cents);
      await accounts.increment({ id: to }, 'balance', cents);
    });
  }
}
