import {
  Controller,
  Get,
  Inject,
  Post,
  Redirect,
  Res,
  Scope,
  Sse,
  Version,
  VersioningType,
} from '@nestjs/common';
import { EventPattern } from '@nestjs/microservices';
import { RetryContext } from 'nestjs-retryable';
import {
  Idempotent,
  IdempotencyModule,
  MemoryIdempotencyStore,
} from 'nestjs-retryable/idempotency';
import { of } from 'rxjs';
import { platforms, serve } from './http-app.js';

const HOUR = 3_600_000;

function hoursLeft() {
  const remainingMs = RetryContext.current()?.remainingMs;
  return `<${remainingMs === undefined ? 'none' : Math.ceil(remainingMs / HOUR)}>`;
}

async function ask(url: string, hours: number) {
  const headers = { 'retry-deadline-ms': String(hours * HOUR), version: '2' };
  const response = await fetch(url, { headers, redirect: 'manual' });
  const answer = decodeURI(response.headers.get('location') ?? (await response.text()));
  return /<.*?>/.exec(answer)?.[0] ?? answer;
}

/** Resumes both of two requests in the context of the second. */
function batch(app) {
  const waiting: (() => void)[] = [];
  app.use((_request, _response, next) => {
    if (waiting.push(next) === 2) for (const resume of waiting.splice(0)) resume();
  });
}

const idempotency = () =>
  IdempotencyModule.forRoot({ store: new MemoryIdempotencyStore(), scope: 'shared' });

@Controller()
class Kinds {
  @Get('versioned')
  @Version('2')
  versioned() {
    return hoursLeft();
  }

  @Sse('events')
  events() {
    return of({ data: hoursLeft() });
  }

  @Get('response')
  response(@Res() response) {
    setImmediate(() => response.send(hoursLeft()));
  }

  @Get('redirect')
  @Redirect()
  redirect() {
    return { url: `/${encodeURI(hoursLeft())}`, statusCode: 302 };
  }
}

@Controller({ path: 'host', host: /^127\./ })
class Hosted {
  @Get()
  get() {
    return hoursLeft();
  }
}

@Controller('factory')
class Scoped {
  constructor(@Inject('seen') private readonly seen: string) {}

  @Get()
  get() {
    return this.seen;
  }
}

describe.each(platforms)('behind middleware that swaps contexts, on %s', (platform) => {
  it.each(['versioned', 'events', 'response', 'redirect', 'host', 'factory'])(
    'each request has its own: %s',
    async (path) => {
      const { url } = await serve({
        platform,
        controllers: [Kinds, Hosted, Scoped],
        providers: [{ provide: 'seen', scope: Scope.REQUEST, useFactory: hoursLeft }],
        prepare(app) {
          app.enableVersioning({ type: VersioningType.HEADER, header: 'version' });
          batch(app);
        },
      });

      const answers = await Promise.all([1, 2].map((hours) => ask(`${url}/${path}`, hours)));

      expect(answers).toEqual(['<1>', '<2>']);
    },
  );
});

it("keeps a route's config on Fastify", async () => {
  // Not at the top, where it would load before support/fastify.ts has prepared for it.
  const { RouteConfig } = await import('@nestjs/platform-fastify');
  @Controller()
  class Configured {
    @Get()
    @RouteConfig({ tier: '<gold>' })
    get(@Res() reply) {
      reply.send(reply.request.routeOptions.config.tier);
    }
  }
  const { url } = await serve({ platform: 'fastify', controllers: [Configured] });

  expect(await ask(url, 1)).toBe('<gold>');
});

// Before version 12, Nest lets Fastify send again just after a redirect.
it.each(platforms)('answers each @Idempotent redirect once, on %s', async (platform) => {
  @Controller()
  class Orders {
    @Post()
    @Idempotent()
    @Redirect('/orders/7', 303)
    create() {}
  }
  const { url } = await serve({ platform, imports: [idempotency()], controllers: [Orders] });

  for (const replayed of [null, 'true', 'true']) {
    const request = { method: 'POST', headers: { 'idempotency-key': 'k' } };
    const { status, headers } = await fetch(url, { ...request, redirect: 'manual' });

    expect([status, headers.get('location')]).toEqual([303, '/orders/7']);
    expect(headers.get('idempotent-replayed')).toBe(replayed);
  }
});

describe('beside an app with RetryModule', () => {
  it('an app without it has no context', async () => {
    await serve({});
    const { url } = await serve({ options: false, controllers: [Hosted] });

    expect(await ask(`${url}/host`, 1)).toBe('<none>');
  });

  it('nor has an app with only IdempotencyModule and a consumer', async () => {
    @Controller()
    class Consumer {
      @EventPattern('paid')
      @Idempotent({ key: (id: string) => id })
      async paid(_id: string) {}
    }
    await serve({});
    const { url } = await serve({
      options: false,
      imports: [idempotency()],
      controllers: [Hosted, Consumer],
    });

    expect(await ask(`${url}/host`, 1)).toBe('<none>');
  });

  it('another keeps its routes when the first has closed', async () => {
    const first = await serve({});
    const { url } = await serve({
      controllers: [Scoped],
      providers: [{ provide: 'seen', scope: Scope.REQUEST, useFactory: hoursLeft }],
      prepare: batch,
    });
    await first.app.close();

    const answers = await Promise.all([1, 2].map((hours) => ask(`${url}/factory`, hours)));

    expect(answers).toEqual(['<1>', '<2>']);
  });
});
