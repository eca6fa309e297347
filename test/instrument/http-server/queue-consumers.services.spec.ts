import { BullModule, InjectQueue, Processor, WorkerHost } from '@nestjs/bullmq';
import { Controller, Get } from '@nestjs/common';
import type { Queue } from 'bullmq';
import { startRedis } from '../../support/redis-server.js';
import { serve, until } from './http-app.js';
import { Probe, UNBOUND } from './probe.js';

const redis = await startRedis();
afterAll(() => redis.stop());

it('gives each job a clean context, whatever the request that added it', async () => {
  const outcomes: string[] = [];
  @Processor('probes', { autorun: false })
  class Consumer extends WorkerHost {
    constructor(private readonly probe: Probe) {
      super();
    }

    async process() {
      outcomes.push(await this.probe.run());
    }
  }
  @Controller()
  class Producer {
    constructor(
      @InjectQueue('probes') private readonly queue: Queue,
      private readonly consumer: Consumer,
    ) {}

    @Get()
    async add() {
      await this.queue.addBulk([1, 2, 3].map((data) => ({ name: 'probe', data })));
      // The hardest case: the worker's whole loop descends from this request.
      void this.consumer.worker.run();
    }
  }
  const { url } = await serve({
    imports: [
      BullModule.forRoot({ connection: { host: '127.0.0.1', port: redis.port } }),
      BullModule.registerQueue({ name: 'probes' }),
    ],
    controllers: [Producer],
    providers: [Consumer, Probe],
  });

  await fetch(url, { headers: { 'retry-not-allowed': 'true', 'retry-deadline-ms': '3600000' } });

  await until(() => outcomes.length === 3);
  expect(outcomes).toEqual([UNBOUND, UNBOUND, UNBOUND]);
});
