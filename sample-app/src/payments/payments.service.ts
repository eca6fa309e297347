import { HttpException, HttpStatus, Injectable } from '@nestjs/common';
import { joinTransaction } from 'nestjs-retryable/transaction';
import { Pool } from 'pg';
import { OrderNotifier } from './order-notifier.js';

@Injectable()
export class PaymentsService {
  constructor(
    private readonly pool: Pool,
    private readonly notifier: OrderNotifier,
  ) {}

  /** The payment and its notification are committed together, or not at all. */
  async take(orderId: string, card: string | undefined): Promise<void> {
    const client = await this.pool.connect();
    try {
      await client.query('BEGIN');
      await joinTransaction(client, async () => {
        await client.query('INSERT INTO payments (order_id) VALUES ($1)', [orderId]);
        await this.notifier.notifyPaid(orderId);
        if (card === 'expired') throw new HttpException('Declined', HttpStatus.PAYMENT_REQUIRED);
      });
      await client.query('COMMIT');
    } catch (error) {
      await client.query('ROLLBACK');
      throw error;
    } finally {
      client.release();
    }
  }

  async paidOrders(): Promise<string[]> {
    const { rows } = await this.pool.query<{ order_id: string }>('SELECT order_id FROM payments');
    return rows.map((row) => row.order_id);
  }
}
