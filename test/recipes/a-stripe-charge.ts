import { Injectable, Module } from '@nestjs/common';
import { Retryable } from 'nestjs-retryable';
import Stripe from 'stripe';

@Injectable()
export class Payments {
  constructor(private readonly stripe: Stripe) {}

  @Retryable({ maxAttempts: 5, attemptTimeout: '30s' })
  async charge(paymentId: string, amount: number, customer: string, card: string) {
    return this.stripe.paymentIntents.create(
      { amount, currency: 'eur', customer, payment_method: card, confirm: true, off_session: true },
      { idempotencyKey: paymentId },
    );
  }
}

const useFactory = () => new Stripe(process.env.STRIPE_KEY!, { maxNetworkRetries: 0 });

@Module({ providers: [Payments, { provide: Stripe, useFactory }], exports: [Payments] })
export class PaymentsModule {}
