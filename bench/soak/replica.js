import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { SharedLimitsModule } from '../../dist/esm/shared/index.js';
import { library } from '../calls/app.js';

const { RetryMetricsService, RetryModule, RetryService } = library;

/** An app with its own connection to Redis, and the policy `vendor`. */
export class Replica {
  /** How often it has lost or found Redis. */
  changes = 0;

  async start(url, rateLimit) {
    this.redis = new Redis(url, { retryStrategy: () => 100 }).on('error', () => {});
    const imports = [
      RetryModule.forRoot({ policies: { vendor: { rateLimit, maxAttempts: 1 } } }),
      SharedLimitsModule.forRoot({ redis: this.redis }),
    ];
    const root = { module: class App {}, imports };
    this.app = await NestFactory.createApplicationContext(root, {
      logger: false,
      abortOnError: false,
    });
    this.retry = this.app.get(RetryService);
    this.metrics = this.app.get(RetryMetricsService);
    this.metrics.events$.subscribe(({ type }) => type === 'sharing' && this.changes++);
  }

  get sharing() {
    return this.metrics.snapshot().sharing;
  }

  call(method) {
    return this.retry.execute(method, 'vendor');
  }

  async close() {
    await this.app.close();
    this.redis.disconnect();
  }
}
