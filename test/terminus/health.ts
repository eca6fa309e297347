import type { ModuleMetadata } from '@nestjs/common';
import { HealthCheckService, TerminusModule, type HealthIndicatorFunction } from '@nestjs/terminus';
import { RetryHealthIndicator, RetryHealthModule } from 'nestjs-retryable/terminus';
import { boot } from '../support/apps.js';

export async function startHealth({ imports = [], providers }: ModuleMetadata = {}) {
  const health = [TerminusModule.forRoot({ logger: false }), RetryHealthModule];
  const booted = await boot({ imports: [...health, ...imports], providers });
  /** The status and body that a health route would answer with. */
  const check = (indicator: HealthIndicatorFunction) =>
    booted.app
      .get(HealthCheckService)
      .check([indicator])
      .then(
        ({ details }) => [200, details],
        (error) =>
          error.getStatus
            ? [error.getStatus(), error.getResponse().details]
            : Promise.reject(error),
      );
  return { ...booted, check, indicator: booted.app.get(RetryHealthIndicator) };
}
