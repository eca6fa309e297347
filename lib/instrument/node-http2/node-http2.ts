import http2, { type ClientHttp2Session, type ClientHttp2Stream } from 'node:http2';
import { Duplex } from 'node:stream';
import { isWrite } from '../../classify/exchange.js';
import { numberField } from '../../classify/field.js';
import type { Scope } from '../../context/scope.js';
import { sendingScope } from '../../wire/sender.js';
import { refusalIn } from '../../context/refusal.js';
import { Exchange } from '../http-client/exchange.js';
import { headerReader, type HeaderReader } from '../http-client/header-reader.js';
import { harmlessly, overhear, Patch } from '../patch.js';
import { isTelemetry } from '../http-client/telemetry.js';
import { undiciClientOf } from '../undici/undici-copies.js';

// Streams are watched, but neither given headers nor aborted: a client that shares a session may
// open one caller's stream in the context of another, as got does while the session connects.

type Request = (this: ClientHttp2Session, ...args: unknown[]) => ClientHttp2Stream;

export function patchNodeHttp2(): Patch<Request> {
  return new Patch<Request>(
    sessionPrototype(),
    'request',
    (request, patch) =>
      function (...args) {
        const scope = patch.active ? sendingScope() : undefined;
        if (!scope) return request.apply(this, args);
        const header = headerReader(args[0]);
        const method = header(':method') ?? 'GET';
        if (isLeftAlone(this, method, header)) return request.apply(this, args);
        // Its retry may be making the same write.
        const refusal = isWrite(method) && refusalIn(scope, true);
        if (refusal) throw refusal.reason;
        const stream = request.apply(this, args);
        harmlessly(() => new StreamExchange(scope, stream).describe(method, header));
        return stream;
      },
  );
}

/** Node does not export the class, so this makes a session that leads nowhere. */
function sessionPrototype(): object {
  const createConnection = (): Duplex => new Duplex({ read() {}, write: (_, __, done) => done() });
  const session = http2.connect('http://localhost', { createConnection });
  session.on('error', () => {}).destroy();
  return Reflect.getPrototypeOf(session)!;
}

/** The requests of grpc-js and undici are watched further up, where more is known of them. */
function isLeftAlone(session: object, method: string, header: HeaderReader): boolean {
  return (
    header('user-agent')?.includes('grpc-node-js') === true ||
    undiciClientOf(session) !== undefined ||
    isTelemetry(method, header(':path') ?? '/', header)
  );
}

class StreamExchange extends Exchange {
  constructor(
    scope: Scope,
    private readonly stream: ClientHttp2Stream,
  ) {
    super(scope);
    overhear(stream, (event, value) => this.hear(event, value));
  }

  /** A server refuses a stream only if it has done nothing with it. */
  protected get sent(): boolean {
    return !this.stream.pending && this.stream.rstCode !== http2.constants.NGHTTP2_REFUSED_STREAM;
  }

  protected sever(): void {}

  release(): void {}

  private hear(event: unknown, value: unknown): void {
    if (event === 'response') this.respond(numberField(value, ':status')!, value, true);
    else if (event === 'error') this.fail(value);
    else if (event === 'close') this.close();
  }
}
