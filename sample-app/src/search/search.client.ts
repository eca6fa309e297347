import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-retryable';

@Injectable()
export class SearchClient {
  @Retryable({ dependency: 'search', attemptTimeout: '300ms', totalTimeout: '1s' })
  async search(baseUrl: string): Promise<unknown> {
    return (await fetch(`${baseUrl}/search`)).json();
  }
}
