import type { IncomingMessage, ServerResponse } from 'node:http';
import { field } from '../../classify/field.js';
import { openRequest, runIn, type HttpServer } from '../http-server/http-request.js';
import type { Instrument } from '../instrument.js';
import { symbolField } from '../internals.js';

type Hook = (request: Raw<IncomingMessage>, reply: Raw<ServerResponse>, done: () => void) => void;
type Raw<T> = { raw: T };

interface Fastify {
  addHook(name: 'onRequest', hook: Hook): void;
  after(loaded: () => void): void;
}

export const fastify: Instrument<HttpServer<Fastify>> = {
  name: 'fastify',
  kind: 'app',
  lost: "Middleware runs outside the request's context.",
  install(_, { app, runtime }) {
    const hook: Hook = (request, reply, done) =>
      runIn(openRequest(runtime, request.raw, reply.raw), done);
    app.addHook('onRequest', hook);
    // Nest has added the hook that runs all middleware before any provider exists, and Fastify has no
    // public way to go ahead of it.
    const hooks = field(symbolField(app, 'fastify.hooks'), 'onRequest');
    if (!Array.isArray(hooks)) throw new Error('its list of onRequest hooks is missing');
    app.after(() => void hooks.sort((a, b) => Number(b === hook) - Number(a === hook)));
  },
};
