import { HttpService } from '@nestjs/axios';
import { Inject, Injectable, type OnModuleDestroy } from '@nestjs/common';
import { Retryable } from 'nestjs-retryable';
import type { Transporter } from 'nodemailer';
import { Pool } from 'pg';
import { lastValueFrom } from 'rxjs';

export const MAILER = Symbol('MAILER');

/** One checkout, retried in three ways. Neither pg nor nodemailer is wired to the library. */
@Injectable()
export class CheckoutService implements OnModuleDestroy {
  constructor(
    private readonly database: Pool,
    @Inject(MAILER) private readonly mailer: Transporter,
    private readonly http: HttpService,
  ) {}

  async inPlainLoop(customer: string): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      try {
        await this.placeOrder(customer);
        return await this.askForDeliveryDate();
      } catch (error) {
        if (attempt === 3) throw error;
      }
    }
  }

  /** The INSERT is seen, so the 503 that follows it is thrown and not retried. */
  @Retryable()
  async retriedWhole(customer: string): Promise<void> {
    await this.placeOrder(customer);
    await this.askForDeliveryDate();
  }

  async retriedByStep(customer: string): Promise<void> {
    await this.placeOrder(customer);
    await this.insistOnDeliveryDate();
  }

  onModuleDestroy(): Promise<void> {
    return this.database.end();
  }

  private async placeOrder(customer: string): Promise<void> {
    await this.database.query('INSERT INTO orders (customer) VALUES ($1)', [customer]);
    await this.mailer.sendMail({ from: 'shop@shop.test', to: customer, text: 'Thank you!' });
  }

  @Retryable()
  private insistOnDeliveryDate(): Promise<void> {
    return this.askForDeliveryDate();
  }

  private async askForDeliveryDate(): Promise<void> {
    await lastValueFrom(this.http.get('/delivery-date'));
  }
}
