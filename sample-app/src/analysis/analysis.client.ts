import { HttpService } from '@nestjs/axios';
import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-retryable';
import { map, type Observable } from 'rxjs';
import type { Analysis } from './analysis-api.controller.js';

@Injectable()
export class AnalysisClient {
  constructor(private readonly http: HttpService) {}

  /** A POST, yet safe to repeat: a 429 proves that it did not run. */
  @Retryable('analysis')
  analyse(text: string): Observable<Analysis> {
    return this.http.post<Analysis>('/analyses', { text }).pipe(map(({ data }) => data));
  }
}
