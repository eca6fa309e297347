import { Catch, Controller, Get, UseFilters, type ArgumentsHost } from '@nestjs/common';
import { Retryable, RetryError, RetryService } from 'nestjs-retryable';
import { serve } from '../instrument/http-server/http-app.js';
import { never } from '../support/fake-time.js';

it("@Catch(RetryError) takes the library's timeouts and refusals, and no other error", async () => {
  @Catch(RetryError)
  class Filter {
    catch({ name, status }: RetryError, host: ArgumentsHost) {
      host.switchToHttp().getResponse().status(418).send({ name, status });
    }
  }
  @Controller()
  @UseFilters(Filter)
  class Routes {
    @Get('slow')
    @Retryable({ maxAttempts: 1, attemptTimeout: 5, dependency: 'orders' })
    async slow() {
      return never();
    }

    @Get('faulty')
    faulty() {
      throw new Error('a fault of the app');
    }
  }
  const { app, url } = await serve({ platform: 'express', controllers: [Routes] });
  const caught = async (path: string) => {
    const response = await fetch(new URL(path, url));
    const body = await response.json();
    return response.status === 418 && body;
  };

  expect(await caught('slow')).toEqual({ name: 'AttemptTimeoutError', status: 504 });
  app.get(RetryService).forceOpen('orders');
  expect(await caught('slow')).toEqual({ name: 'CircuitOpenError', status: 503 });
  expect(await caught('faulty')).toBe(false);
});
