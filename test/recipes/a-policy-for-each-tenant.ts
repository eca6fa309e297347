import { Injectable, Module } from '@nestjs/common';
import { Retryable, RetryModule } from 'nestjs-retryable';

export interface Tenant {
  id: string;
  plan: 'free' | 'pro';
}

@Injectable()
export class Reports {
  @Retryable({
    policy: (tenant: Tenant) => tenant.plan,
    dependency: (tenant: Tenant) => `reports:${tenant.plan}:${tenant.id}`,
    attemptTimeout: '10s',
  })
  async latest(tenant: Tenant): Promise<unknown> {
    const response = await fetch(`${process.env.REPORTS_URL}/${encodeURIComponent(tenant.id)}`);
    if (!response.ok) throw new Error('No report');
    return response.json();
  }
}

const policies = {
  free: { maxAttempts: 2, rateLimit: { limit: 10, per: '1m' } },
  pro: { maxAttempts: 5, rateLimit: { limit: 600, per: '1m' } },
} as const;

@Module({
  imports: [RetryModule.forFeature({ policies })],
  providers: [Reports],
  exports: [Reports],
})
export class ReportsModule {}
