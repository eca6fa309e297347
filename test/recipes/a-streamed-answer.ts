import { Injectable, Module } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Retryable } from 'nestjs-retryable';
import { SharedLimitsModule } from 'nestjs-retryable/shared';
import OpenAI from 'openai';

@Injectable()
export class Assistant {
  private readonly openai = new OpenAI({ maxRetries: 0 });

  @Retryable({
    dependency: 'openai',
    idempotent: true, // A repeat costs only tokens.
    attemptTimeout: '20s', // Until the first word.
    rateLimit: { limit: 5, per: '1s', maxWait: '2s', shared: true },
    pauseOnRetryAfter: true,
  })
  async *answer(content: string): AsyncIterable<string> {
    const chunks = await this.openai.chat.completions.create({
      model: 'gpt-5.5',
      messages: [{ role: 'user', content }],
      stream: true,
    });
    for await (const { choices } of chunks) {
      const text = choices[0]?.delta.content;
      if (text) yield text;
    }
  }
}

const redis = new Redis(process.env.REDIS_URL!);

@Module({
  imports: [SharedLimitsModule.forRoot({ redis, prefix: 'shop:' })],
  providers: [Assistant],
  exports: [Assistant],
})
export class AssistantModule {
  onApplicationShutdown() {
    redis.disconnect();
  }
}
