import { Module, type DynamicModule } from '@nestjs/common';
import { RetryModule, type RetryModuleOptions } from 'nestjs-retryable';
import { NEXT_URL, NextServiceClient } from './next-service.client.js';
import { RelayController } from './relay.controller.js';

/** A service that answers by asking the next one. */
@Module({ controllers: [RelayController], providers: [NextServiceClient] })
export class RelayModule {
  static to(nextUrl: string, retry?: RetryModuleOptions): DynamicModule {
    return {
      module: RelayModule,
      imports: [RetryModule.forRoot(retry)],
      providers: [{ provide: NEXT_URL, useValue: nextUrl }],
    };
  }
}
