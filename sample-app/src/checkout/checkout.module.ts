import { HttpModule } from '@nestjs/axios';
import { Module, type DynamicModule } from '@nestjs/common';
import { RetryModule } from 'nestjs-retryable';
import { createTransport } from 'nodemailer';
import { Pool } from 'pg';
import { CheckoutService, MAILER } from './checkout.service.js';

@Module({ imports: [RetryModule.forRoot()], providers: [CheckoutService] })
export class CheckoutModule {
  static using(databaseUrl: string, mailUrl: string, shippingUrl: string): DynamicModule {
    return {
      module: CheckoutModule,
      imports: [HttpModule.register({ baseURL: shippingUrl, proxy: false })],
      providers: [
        { provide: Pool, useFactory: () => new Pool({ connectionString: databaseUrl }) },
        { provide: MAILER, useFactory: () => createTransport(mailUrl) },
      ],
    };
  }
}
