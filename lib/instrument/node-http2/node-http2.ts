import http2, { type ClientHttp2Stream } from 'node:http2';
import { Duplex } from 'node:stream';
import { isWrite } from '../../classify/exchange.js';
import { numberField } from '../../classify/field.js';
import { refusalIn } from '../../context/refusal.js';
import type { Scope } from '../../context/scope.js';
import { currentSender } from '../../wire/sender.js';
import { Exchange } from '../http-client/exchange.js';
import { headerReader, type HeaderReader } from '../http-client/headers.js';
import { isTelemetry } from '../http-client/telemetry.js';
import type { Instrument } from '../instrument.js';
import { symbolField } from '../internals.js';
import { ignoreErrors, spyOnEvents, type AnyMethod } from '../patch.js';

// Streams are watched, but neither given headers nor aborted: a client that shares a session may
// open one caller's stream in the context of another, as got does while the session connects.
// Nor is an unread stream released before a retry.

type Request = AnyMethod<object, ClientHttp2Stream>;

export const nodeHttp2: Instrument = {
  name: 'node:http2',
  kind: 'client',
  lost: 'Requests by node:http2 are not seen, so their writes may be repeated.',
  install: (patches) =>
    patches.wrap<Request>(sessionPrototype(), 'request', (request, session, args) => {
      const scope = currentSender();
      if (!scope) return request.apply(session, args);
      const header = headerReader(args[0]);
      const method = header(':method') ?? 'GET';
      if (isLeftAlone(session, method, header)) return request.apply(session, args);
      // An attempt that has timed out must not write: its retry may be making the same write.
      const refusal = isWrite(method) && refusalIn(scope, true);
      if (refusal) throw refusal.reason;
      const stream = request.apply(session, args);
      ignoreErrors(() => new StreamExchange(scope, stream).logWrite(method, header));
      return stream;
    }),
};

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
    symbolField(session, 'client') !== undefined ||
    isTelemetry(method, header(':path') ?? '/', header)
  );
}

class StreamExchange extends Exchange {
  constructor(
    scope: Scope,
    private readonly stream: ClientHttp2Stream,
  ) {
    super(scope);
    spyOnEvents(stream, (event, value) => this.onEvent(event, value));
  }

  /** A server refuses a stream only if it has done nothing with it. */
  protected get sent(): boolean {
    return !this.stream.pending && this.stream.rstCode !== http2.constants.NGHTTP2_REFUSED_STREAM;
  }

  protected get url(): string {
    const header = headerReader(this.stream.sentHeaders);
    return `${header(':scheme')}://${header(':authority') ?? header('host')}${header(':path')}`;
  }

  private onEvent(event: unknown, value: unknown): void {
    if (event === 'response') this.respond(numberField(value, ':status')!, value, true);
    else if (event === 'error') this.fail(value);
    else if (event === 'close') this.close();
  }
}
