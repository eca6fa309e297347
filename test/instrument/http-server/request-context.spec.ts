import { once } from 'node:events';
import { createServer, IncomingMessage, ServerResponse } from 'node:http';
import { connect, type AddressInfo } from 'node:net';
import {
  All,
  Body,
  Catch,
  Controller,
  Get,
  Module,
  Post,
  Query,
  Req,
  Scope,
  UseFilters,
  UseGuards,
  UseInterceptors,
  type ArgumentsHost,
  type MiddlewareConsumer,
} from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import { RetryContext, RetryContextInterceptor } from 'nestjs-retryable';
import { defer, of } from 'rxjs';
import { closeAfterTest } from '../../support/apps.js';
import { sleep } from '../../support/fake-time.js';
import { createApp, platforms, serve } from './http-app.js';

const HOUR = 3_600_000;
const HELD = { 'retry-not-allowed': 'true' };

/** The deadline in whole hours, which no slow machine blurs. */
function look() {
  const context = RetryContext.current();
  if (!context) return 'none';
  const { remainingMs, retryAllowed } = context;
  const hours = remainingMs === undefined ? 'no' : Math.ceil(remainingMs / HOUR);
  return `${retryAllowed ? 'free' : 'held'}, ${hours} h`;
}

const terms = (held: boolean, hours: number) => ({
  ...(held && HELD),
  'retry-deadline-ms': String(hours * HOUR),
});

@Controller()
class Look {
  @All()
  async look(@Query('wait') wait = '0') {
    await sleep(Number(wait));
    return `<${look()}>`;
  }
}

const ask = async (url: string, headers: Record<string, string> = {}) =>
  (await (await fetch(url, { headers })).text()).slice(1, -1);

describe.each(platforms)('on %s', (platform) => {
  it.each(['interceptor', 'middleware'] as const)(
    'has every stage of a request inside the context, with mount: %s',
    async (mount) => {
      const seen: Record<string, string> = {};
      const note = (stage: string) => (seen[stage] = look());
      const middleware = (stage: string) => (_request, _response, next) => (note(stage), next());
      @Catch()
      class Filter {
        catch(_error: unknown, host: ArgumentsHost) {
          note('filter');
          host.switchToHttp().getResponse().status(418).send();
        }
      }
      @Controller()
      class Stages {
        @Post()
        @UseFilters(Filter)
        @UseGuards({ canActivate: () => Boolean(note('guard')) })
        handle(@Body({ transform: () => note('pipe') }) _body: unknown) {
          note('handler');
          throw new Error('for the filter');
        }
      }
      @Module({ controllers: [Stages] })
      class Feature {
        configure(consumer: MiddlewareConsumer) {
          consumer.apply(middleware('module middleware')).forRoutes(Stages);
        }
      }
      const { app, url } = await serve({
        platform,
        imports: [Feature],
        options: { propagation: { mount } },
        prepare: (app) => app.use(middleware('app middleware')),
      });

      const response = await fetch(url, {
        method: 'POST',
        headers: { ...terms(true, 2), 'content-type': 'application/json' },
        body: JSON.stringify({ filler: 'x'.repeat(90_000) }),
      });

      expect(response.status).toBe(418);
      const stages = ['app middleware', 'module middleware', 'guard', 'pipe', 'handler', 'filter'];
      expect(seen).toEqual(Object.fromEntries(stages.map((stage) => [stage, 'held, 2 h'])));
      expect(app.get(ApplicationConfig).getGlobalInterceptors()).toEqual([]);
    },
  );

  describe('behind middleware that swaps one context for another', () => {
    const batching = (app) => {
      const waiting: (() => void)[] = [];
      app.use((_request, _response, next) => {
        if (waiting.push(next) === 2) for (const resume of waiting.splice(0)) resume();
      });
    };
    const askTwo = (url: string) =>
      Promise.all([ask(url, terms(true, 1)), ask(url, terms(false, 2))]);
    const OWN = ['held, 1 h', 'free, 2 h'];

    @Catch()
    class Filter {
      catch(_error: unknown, host: ArgumentsHost) {
        host.switchToHttp().getResponse().send(`<${look()}>`);
      }
    }
    @Controller()
    class Stages {
      @Get('handler')
      handler() {
        return `<${look()}>`;
      }

      @Get('observable')
      observable() {
        return defer(async () => `<${look()}>`);
      }

      @Get('guard')
      @UseGuards({
        canActivate: (context) => Boolean((context.switchToHttp().getRequest().seen = look())),
      })
      guard(@Req() request) {
        return `<${request.seen}>`;
      }

      @Get('interceptor')
      @UseInterceptors({ intercept: () => of(`<${look()}>`) })
      interceptor() {}

      @Get('filter')
      @UseFilters(Filter)
      filter() {
        throw new Error('for the filter');
      }
    }
    @Controller({ path: 'scoped', scope: Scope.REQUEST })
    class Scoped extends Look {}

    it.each(['handler', 'observable', 'guard', 'interceptor', 'filter', 'scoped'])(
      'gives each request its own back: %s',
      async (path) => {
        const { url } = await serve({ platform, controllers: [Stages, Scoped], prepare: batching });

        expect(await askTwo(`${url}/${path}`)).toEqual(OWN);
      },
    );

    it("needs the interceptor for that with mount: 'middleware'", async () => {
      @Controller('bound')
      @UseInterceptors(RetryContextInterceptor)
      class Bound extends Look {}
      const options = { propagation: { mount: 'middleware' } } as const;
      const { url } = await serve({
        platform,
        options,
        controllers: [Look, Bound],
        prepare: batching,
      });

      expect(await askTwo(`${url}/bound`)).toEqual(OWN);
      expect(await askTwo(url)).not.toEqual(OWN);
    });
  });

  it('keeps pipelined and keep-alive requests apart', async () => {
    const { port } = await serve({ platform, controllers: [Look] });
    const socket = connect(port, '127.0.0.1').setEncoding('utf8');
    let received = '';
    socket.on('data', (text) => (received += text));
    const send = (wait: number, lines: string) =>
      socket.write(`GET /?wait=${wait} HTTP/1.1\r\nhost: test\r\n${lines}\r\n`);

    socket.cork();
    send(30, `retry-not-allowed: true\r\nretry-deadline-ms: ${HOUR}\r\n`);
    send(0, '');
    send(10, `retry-deadline-ms: ${3 * HOUR}\r\n`);
    socket.uncork();
    await once(socket, 'data');
    send(0, 'connection: close\r\n');
    await once(socket, 'close');

    expect(received.match(/<.*?>/g)).toEqual([
      '<held, 1 h>',
      '<free, no h>',
      '<free, 3 h>',
      '<free, no h>',
    ]);
  });

  it('keeps 1,000 concurrent requests apart', async () => {
    let arrived = 0;
    let release!: () => void;
    const allArrived = new Promise<void>((resolve) => (release = resolve));
    @Controller()
    class Barrier {
      @Get()
      async look() {
        const before = look();
        if (++arrived === 1000) release();
        await allArrived;
        return `<${before}; ${look()}>`;
      }
    }
    const { port } = await serve({ platform, controllers: [Barrier] });
    const connections = Array.from({ length: 50 }, async (_, connection) => {
      const socket = connect(port, '127.0.0.1').setEncoding('utf8');
      const ids = Array.from({ length: 20 }, (_, index) => connection * 20 + index + 1);
      for (const id of ids) {
        const flag = id % 3 === 0 ? 'retry-not-allowed: true\r\n' : '';
        const close = id % 20 === 0 ? 'connection: close\r\n' : '';
        const deadline = `retry-deadline-ms: ${id * HOUR}\r\n`;
        socket.write(`GET / HTTP/1.1\r\nhost: test\r\n${flag}${deadline}${close}\r\n`);
      }
      return (await socket.toArray()).join('').match(/<.*?>/g);
    });

    const expected = Array.from({ length: 1000 }, (_, index) => {
      const own = `${(index + 1) % 3 === 0 ? 'held' : 'free'}, ${index + 1} h`;
      return `<${own}; ${own}>`;
    });
    expect((await Promise.all(connections)).flat()).toEqual(expected);
  });

  it.each([
    ['beside the module', {}, RetryContextInterceptor],
    ['as an instance', { propagation: { mount: 'middleware' } }, new RetryContextInterceptor()],
    ['without the module', false, RetryContextInterceptor],
  ] as const)('works with the interceptor bound by hand, %s', async (_, options, interceptor) => {
    @UseInterceptors(interceptor)
    @Controller()
    class Bound extends Look {}
    const { url } = await serve({ platform, options, controllers: [Bound] });

    expect(await ask(url, terms(true, 2))).toBe('held, 2 h');
  });
});

describe('without a listening app', () => {
  it("serves Fastify's inject, and trusts by the injected address", async () => {
    const options = { propagation: { mount: 'middleware' } } as const;
    const app = await createApp({ platform: 'fastify', options, controllers: [Look] });
    const inject = async (remoteAddress: string) =>
      (
        await (app as NestFastifyApplication).inject({
          url: '/',
          headers: terms(true, 2),
          remoteAddress,
        })
      ).body;

    expect(await inject('10.1.2.3')).toBe('<held, 2 h>');
    expect(await inject('8.8.8.8')).toBe('<free, no h>');
  });

  it("serves an Express instance from someone else's server", async () => {
    const app = await createApp({ controllers: [Look] });
    const server = createServer(app.getHttpAdapter().getInstance()).listen(0, '127.0.0.1');
    closeAfterTest({ close: () => once(server.close(), 'close') });
    await once(server, 'listening');

    const { port } = server.address() as AddressInfo;
    expect(await ask(`http://127.0.0.1:${port}`, terms(true, 2))).toBe('held, 2 h');
  });

  it('serves a request made up by a serverless adapter', async () => {
    const app = await createApp({ controllers: [Look] });
    const socket = { remoteAddress: '10.1.2.3', readable: false, destroy() {} };
    const request = Object.assign(new IncomingMessage(socket as never), {
      method: 'GET',
      url: '/',
      headers: terms(true, 2),
    });

    const body = await new Promise((end) => {
      app.getHttpAdapter().getInstance()(
        request,
        Object.assign(new ServerResponse(request), { end }),
      );
    });

    expect(String(body)).toBe('<held, 2 h>');
  });
});

describe('on another platform', () => {
  const prepare = (app) => void (app.getHttpAdapter().getType = () => 'koa');

  it('opens the context at the route', async () => {
    const { url } = await serve({ controllers: [Look], prepare });

    expect(await ask(url, terms(true, 2))).toBe('held, 2 h');
  });

  it("refuses mount: 'middleware'", async () => {
    const options = { propagation: { mount: 'middleware' } } as const;

    await expect(createApp({ options, prepare })).rejects.toThrow(
      "propagation.mount is 'middleware'. That needs Express or Fastify. On koa, use 'interceptor'.",
    );
  });
});

describe('whose terms count', () => {
  it("takes the earlier of the caller's deadline and propagation.deadline", async () => {
    const { url } = await serve({
      controllers: [Look],
      options: { propagation: { deadline: '5h' } },
    });

    expect(await ask(url)).toBe('free, 5 h');
    expect(await ask(url, terms(false, 2))).toBe('free, 2 h');
    expect(await ask(url, terms(false, 9))).toBe('free, 5 h');
    expect(await ask(url, { 'grpc-timeout': '3H' })).toBe('free, 3 h');
    expect(await ask(url, { 'x-envoy-expected-rq-timeout-ms': `${HOUR}` })).toBe('free, 1 h');
  });

  it('ignores a public client behind a proxy', async () => {
    const { url } = await serve({ controllers: [Look] });

    expect(await ask(url, { ...terms(true, 2), 'x-forwarded-for': '8.8.8.8' })).toBe('free, no h');
    expect(await ask(url, { ...terms(true, 2), 'x-forwarded-for': '10.0.0.7' })).toBe('held, 2 h');
  });

  it('follows acceptFrom', async () => {
    const acceptFrom = (_address, headers) => headers['x-caller'] === 'ours';
    const chosen = await serve({ controllers: [Look], options: { propagation: { acceptFrom } } });
    const deaf = await serve({
      controllers: [Look],
      options: { propagation: { acceptFrom: false } },
    });

    expect(await ask(chosen.url, { ...terms(true, 2), 'x-caller': 'ours' })).toBe('held, 2 h');
    expect(await ask(chosen.url, terms(true, 2))).toBe('free, no h');
    expect(await ask(deaf.url, terms(true, 2))).toBe('free, no h');
  });

  it('ignores malformed headers', async () => {
    const { url } = await serve({
      controllers: [Look],
      options: { propagation: { deadline: '5h' } },
    });

    for (const value of ['', '-5', '1.5', '1e3', 'soon', 'NaN', 'é', '9'.repeat(4000)]) {
      const headers = { 'retry-deadline-ms': value, 'retry-not-allowed': value };
      expect(await ask(url, headers)).toBe('free, 5 h');
    }
  });
});
