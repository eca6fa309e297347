import { Module, type DynamicModule } from '@nestjs/common';
import { RetryModule, type RetryOptions } from 'nestjs-retryable';
import { SearchClient } from './search.client.js';

@Module({ providers: [SearchClient] })
export class StorefrontModule {
  static with(defaults: RetryOptions): DynamicModule {
    return { module: StorefrontModule, imports: [RetryModule.forRoot({ defaults })] };
  }
}
