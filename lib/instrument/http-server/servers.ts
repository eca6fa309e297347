import type { IncomingMessage, ServerResponse } from 'node:http';
import type { RequestScope } from '../../context/request-scope.js';
import { storage } from '../../context/scope.js';

// The scope is opened in the framework, not on the Node server: injected and serverless requests
// have no server, and Fastify starts a second one for 'localhost'.

/** Gives undefined for a request that is to be left as it is. */
export type OpenScope = (
  request: IncomingMessage,
  response: ServerResponse,
) => RequestScope | undefined;

interface Express {
  handle: (
    this: Express,
    request: IncomingMessage,
    response: ServerResponse,
    next?: unknown,
  ) => void;
}

type FastifyHook = (
  request: { raw: IncomingMessage },
  reply: { raw: ServerResponse },
  done: () => void,
) => void;

interface Fastify {
  addHook(name: 'onRequest', hook: FastifyHook): void;
  after(loaded: () => void): void;
}

/** An Express app is a function that calls its own `handle`, ahead of all middleware. */
function mountOnExpress(app: Express, open: OpenScope): void {
  const { handle } = app;
  app.handle = function (request, response, next) {
    const run = (): void => handle.call(this, request, response, next);
    const scope = open(request, response);
    return scope ? storage.run(scope, run) : run();
  };
}

function mountOnFastify(app: Fastify, open: OpenScope): void {
  const hook: FastifyHook = (request, reply, done) => {
    const scope = open(request.raw, reply.raw);
    return scope ? storage.run(scope, done) : done();
  };
  app.addHook('onRequest', hook);
  // Nest has added the hook that runs all middleware before any provider exists, and Fastify has no
  // public way to go ahead of it.
  app.after(() => {
    const key = Object.getOwnPropertySymbols(app).find((s) => s.description === 'fastify.hooks');
    const hooks: FastifyHook[] = key ? Reflect.get(app, key).onRequest : [];
    hooks.sort((a, b) => Number(b === hook) - Number(a === hook));
  });
}

/** Tells whether the platform, as Nest's adapter names it, is one that it knows. */
export function mountOn(platform: string, app: unknown, open: OpenScope): boolean {
  if (platform === 'express') mountOnExpress(app as Express, open);
  else if (platform === 'fastify') mountOnFastify(app as Fastify, open);
  else return false;
  return true;
}
