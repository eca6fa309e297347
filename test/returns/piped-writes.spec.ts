import { Injectable, Logger } from '@nestjs/common';
import { Retryable } from 'nestjs-retryable';
import { defer, lastValueFrom, mergeMap, Observable } from 'rxjs';
import { callee, status } from '../instrument/http-client/callee.js';
import { clients } from '../instrument/http-client/clients.js';
import { boot } from '../support/apps.js';

Logger.overrideLogger(false);

it("a POST that is piped after an idempotent method's value is not repeated", async () => {
  const [auth, cards] = [await callee(), await callee(status(500))];
  @Injectable()
  class Payments {
    @Retryable({ idempotent: true })
    token(): Observable<unknown> {
      return defer(() => clients.fetch(auth.url, { method: 'POST' }));
    }
    @Retryable({ backoff: 0 })
    pay(): Observable<unknown> {
      return this.token().pipe(mergeMap(() => clients.fetch(cards.url, { method: 'POST' })));
    }
  }
  const { app } = await boot({ providers: [Payments] });
  await expect(lastValueFrom(app.get(Payments).pay())).rejects.toThrow('The callee failed');
  expect(cards.received).toHaveLength(1);
});
