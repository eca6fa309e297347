import { HttpModule } from '@nestjs/axios';
import { Module, type DynamicModule } from '@nestjs/common';
import { RetryModule } from 'nestjs-retryable';
import { AnalysisClient } from './analysis.client.js';

/** A service that has its customers' reviews analysed. */
@Module({
  imports: [
    RetryModule.forRoot({ policies: { analysis: { maxAttempts: 8, retryOn: [429, 503] } } }),
  ],
  providers: [AnalysisClient],
})
export class ReviewsModule {
  static using(baseURL: string): DynamicModule {
    return { module: ReviewsModule, imports: [HttpModule.register({ baseURL, proxy: false })] };
  }
}
