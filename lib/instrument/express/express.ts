import type { IncomingMessage, ServerResponse } from 'node:http';
import { openRequest, runIn, type HttpServer } from '../http-server/http-request.js';
import type { Instrument } from '../instrument.js';

type Handle = (request: IncomingMessage, response: ServerResponse) => void;

export const express: Instrument<HttpServer<object>> = {
  name: 'express',
  kind: 'app',
  lost: "Middleware runs outside the request's context, and with mount: 'middleware' so do routes.",
  // An Express app is a function that calls its own `handle`, ahead of all middleware.
  install: (patches, { app, runtime }) =>
    patches.wrap<Handle>(app, 'handle', (handle, self, args) =>
      runIn(openRequest(runtime, args[0], args[1]), () => handle.apply(self, args)),
    ),
};
