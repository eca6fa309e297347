import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get } from '@nestjs/common';

const WORK_MS = 20;
export const SEARCHES_PER_SECOND = 1000 / WORK_MS;

/** Stands in for a server that works through one queue, also for callers that have given up. */
@Controller()
export class SearchApiController {
  private idleAt = 0;

  @Get('search')
  async search(): Promise<string[]> {
    const now = performance.now();
    this.idleAt = Math.max(this.idleAt, now) + WORK_MS;
    await sleep(this.idleAt - now, undefined, { ref: false });
    return ['teapot'];
  }
}
