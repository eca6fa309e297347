import { Body, Controller, HttpException, HttpStatus, Post, Res } from '@nestjs/common';
import type { Response } from 'express';

export interface Analysis {
  words: number;
}

const TEXTS_PER_SECOND = 10;

/** Stands in for a vendor's API, which knows nothing of this library. */
@Controller()
export class AnalysisApiController {
  readonly counts = { analysed: 0, refused: 0, tooEarly: 0 };
  private readonly refusedAt = new Map<string, number>();
  private admittedAt: number[] = [];

  @Post('analyses')
  analyse(@Body('text') text: string, @Res({ passthrough: true }) response: Response): Analysis {
    const now = performance.now();
    // Timers are exact only to a millisecond or two.
    if (now - (this.refusedAt.get(text) ?? -Infinity) < 995) this.counts.tooEarly++;
    this.admittedAt = this.admittedAt.filter((time) => now - time < 1000);
    if (this.admittedAt.length >= TEXTS_PER_SECOND) {
      this.counts.refused++;
      this.refusedAt.set(text, now);
      response.setHeader('Retry-After', '1');
      throw new HttpException('Slow down', HttpStatus.TOO_MANY_REQUESTS);
    }
    this.admittedAt.push(now);
    this.counts.analysed++;
    return { words: text.split(' ').length };
  }
}
