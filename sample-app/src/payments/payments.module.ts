import { HttpModule } from '@nestjs/axios';
import { Module, type DynamicModule } from '@nestjs/common';
import { RetryModule } from 'nestjs-retryable';
import { DeferredRetryModule } from 'nestjs-retryable/deferred';
import { Pool } from 'pg';
import { OrderNotifier } from './order-notifier.js';
import { PaymentsController } from './payments.controller.js';
import { PaymentsService } from './payments.service.js';

@Module({
  imports: [RetryModule.forRoot()],
  controllers: [PaymentsController],
  providers: [OrderNotifier, PaymentsService],
})
export class PaymentsModule {
  static using(databaseUrl: string, ordersUrl: string): DynamicModule {
    return {
      module: PaymentsModule,
      imports: [
        HttpModule.register({ baseURL: ordersUrl, proxy: false }),
        DeferredRetryModule.forRoot({
          queue: 'payments',
          postgres: databaseUrl,
          // Both shortened for the scene. A real PostgreSQL also tells the worker of new jobs.
          lease: '2s',
          pollInterval: '100ms',
        }),
      ],
      providers: [{ provide: Pool, useFactory: () => new Pool({ connectionString: databaseUrl }) }],
    };
  }
}
