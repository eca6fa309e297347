import { Module } from '@nestjs/common';
import { loadReportDown, REPORT_DOWN } from './report-down.js';
import { RetryHealthIndicator } from './retry-health.indicator.js';

/** Provides `RetryHealthIndicator`. Import it beside `TerminusModule`. */
@Module({
  providers: [{ provide: REPORT_DOWN, useFactory: loadReportDown }, RetryHealthIndicator],
  exports: [RetryHealthIndicator],
})
export class RetryHealthModule {}
