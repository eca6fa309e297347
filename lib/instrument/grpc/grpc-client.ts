import { field, textField } from '../../classify/field.js';
import { headerValues } from '../../classify/headers.js';
import { readResponseSignals } from '../../classify/response-signals.js';
import { grpcProgress, grpcStatusOf } from '../../classify/rpc.js';
import { storage, type Scope } from '../../context/scope.js';
import type { Abort } from '../../errors/errors.js';
import { now } from '../../time/clock.js';
import { currentSender, headersFor } from '../../wire/sender.js';
import type { Instrument } from '../instrument.js';
import { ignoreErrors, methodOf, type Patches } from '../patch.js';
import { noteReply, OutgoingRpc } from '../rpc/outgoing-rpc.js';
import { GrpcCode, type GrpcMetadata } from './grpc-protocol.js';

// Every client of grpc-js, Nest's among them, makes its calls through one function. We come in below
// the user's interceptors, and so see the metadata and the deadline that are really sent.

interface Status {
  code: number;
  details: string;
  metadata: GrpcMetadata;
}

interface Listener {
  onReceiveMetadata(metadata: GrpcMetadata): void;
  onReceiveMessage(message: unknown): void;
  onReceiveStatus(status: Status): void;
}

interface Call {
  start(metadata: GrpcMetadata, listener: Listener): void;
  cancelWithStatus(code: number, details: string): void;
  /** Null until the name has been resolved. */
  configReceivedTime?: number | null;
  child?: { getDeadlineInfo?(): string[] } | null;
}

interface Channel {
  getTarget(): string;
  createCall(path: string, deadline: Date | number, ...rest: unknown[]): Call;
}

interface MethodDefinition {
  path: string;
  requestStream: boolean;
  responseStream: boolean;
}

type GetInterceptingCall = (
  interceptors: unknown,
  method: MethodDefinition,
  options: unknown,
  channel: Pick<Channel, 'createCall'>,
) => unknown;

/** grpc-js keeps its deadline on the wall clock, in whole milliseconds. */
const CLOCK_TOLERANCE_MS = 5;
/** Past 2^31 ms a grpc-js server ends the call at once, and further on its client crashes the process. */
const LONGEST_NATIVE_MS = 2e9;
/** An exporter sends from the context of whichever span set it off, which is no work of that call's. */
const TELEMETRY_PATH = '/opentelemetry.proto.collector.';

export const grpcClients: Instrument<object> = {
  name: '@grpc/grpc-js',
  kind: 'client',
  lost: 'Its calls carry no flag or deadline, and one that outlasts attemptTimeout may be sent again.',
  // One small file, which does not load the rest. If only that is gone, there is nothing to wrap.
  load: () =>
    import('@grpc/grpc-js/build/src/client-interceptors.js').then(
      (loaded: { default?: object }) => loaded.default ?? loaded,
      async () => (await import('@grpc/grpc-js').catch(() => undefined)) && {},
    ),
  install: (patches, calls) =>
    patches.wrap<GetInterceptingCall>(calls, 'getInterceptingCall', (original, _, args) => {
      const [interceptors, method, options, channel] = args;
      const sender = currentSender();
      if (!sender || method.path.startsWith(TELEMETRY_PATH)) return original(...args);
      const createCall: Channel['createCall'] = (...given) =>
        new GrpcCall(sender, method, patches).create(channel as Channel, ...given);
      return original(interceptors, method, options, { createCall });
    }),
};

class GrpcCall extends OutgoingRpc {
  private call!: Call;
  private cancelCall!: Call['cancelWithStatus'];
  private cancelled = false;

  constructor(
    sender: Scope,
    private readonly method: MethodDefinition,
    private readonly patches: Patches,
  ) {
    super(sender);
  }

  create(channel: Channel, path: string, ownDeadline: Date | number, ...rest: unknown[]): Call {
    const headers = headersFor(this.sender, () => ignoreErrors(() => hostsOf(channel)));
    // A native deadline would also end a stream that has begun to answer, which ours do not.
    const limitMs = headers && !this.method.responseStream ? this.cutAt - now() : Infinity;
    const limit = limitMs > LONGEST_NATIVE_MS ? Infinity : Date.now() + Math.floor(limitMs);
    const deadline = limit < Number(ownDeadline) ? limit : ownDeadline;

    this.call = channel.createCall(path, deadline, ...rest);
    this.patches.tryStep(() => this.watch(this.call, headers));
    return this.call;
  }

  private watch(call: Call, headers: Record<string, string> | undefined): void {
    const start = methodOf(call, 'start').bind(call);
    this.cancelCall = methodOf(call, 'cancelWithStatus').bind(call);
    // The call's own deadline comes this way too, and is a failure like any other.
    call.cancelWithStatus = (code, details) => {
      if (code === GrpcCode.DEADLINE_EXCEEDED) return this.cancelCall(code, details);
      this.leave();
      this.stop(code, details);
    };
    call.start = (metadata, listener) => {
      const refusal = this.join();
      if (refusal) this.abort(refusal);
      else this.sent(headerValues(metadata, 'idempotency-key')[0]);
      // The channel's sockets and timers serve other callers too, and must not keep this scope.
      storage.run(undefined, start, withHeaders(metadata, headers), this.follow(listener));
    };
  }

  abort({ cause }: Abort): void {
    this.cutOff();
    if (cause === 'deadline') this.stop(GrpcCode.DEADLINE_EXCEEDED, 'Deadline exceeded');
    else this.stop(GrpcCode.CANCELLED, 'Cancelled on client');
  }

  private stop(code: number, details: string): void {
    if (!this.cancelled && ignoreErrors(() => awaitsConnection(this.call))) this.neverSent();
    this.cancelled = true;
    this.cancelCall(code, details);
  }

  private follow(listener: Listener): Listener {
    const { sender, method } = this;
    return {
      onReceiveMetadata: (head) => storage.run(sender, () => listener.onReceiveMetadata(head)),
      onReceiveMessage: (message) => {
        // In a two-way stream, a message does not answer all that was sent.
        if (method.responseStream && !method.requestStream && !this.cancelled) this.answered();
        storage.run(sender, () => listener.onReceiveMessage(message));
      },
      onReceiveStatus: (status) => {
        this.settle(status);
        storage.run(sender, () => listener.onReceiveStatus(status));
      },
    };
  }

  private settle(status: Status): void {
    // Whichever of the two timers is first, the caller gets the same error.
    const limit = status.code === GrpcCode.DEADLINE_EXCEEDED ? this.host?.earliestLimit : undefined;
    if (limit && limit.dueAt - now() < CLOCK_TOLERANCE_MS) limit.ring();
    this.leave();

    const progress = grpcProgress(status, grpcStatusOf(status) ?? '');
    if (progress === 'unsent') return this.failedWithoutReply(true);
    if (this.cancelled) return;
    if (status.code === GrpcCode.OK) return this.answered();
    const reply = readResponseSignals(undefined, status.metadata);
    if (progress === 'answered') return this.answeredWithError(reply);
    // A server that ran out of time leaves the outcome open, but its flag still counts.
    noteReply(this.sender, reply);
    this.failedWithoutReply(false);
  }
}

/** A copy, since users share one Metadata between calls. */
function withHeaders(metadata: GrpcMetadata, headers?: Record<string, string>): GrpcMetadata {
  if (!headers) return metadata;
  const copy = metadata.clone();
  for (const name in headers) copy.set(name, headers[name]);
  return copy;
}

/** The hosts of `dns:orders:5000`, `dns:///orders` or `ipv4:10.0.0.1:80,10.0.0.2:80`. */
function hostsOf(channel: Channel): string[] {
  // Behind an HTTP proxy, the channel's target is the proxy.
  const options = field(field(channel, 'internalChannel'), 'options');
  const target = textField(options, 'grpc.http_connect_target') || channel.getTarget();
  if (target.startsWith('unix:')) return ['localhost'];
  return target.replace(/^[^:]+:(?:\/\/[^/]*\/)?/, '').split(',');
}

/** The channel's state would prove nothing: it also reconnects while old calls are in flight. */
function awaitsConnection({ configReceivedTime, child }: Call): boolean {
  if (configReceivedTime === null) return true;
  const progress = child?.getDeadlineInfo?.().join() ?? '';
  return progress.includes('Waiting for LB pick') && !progress.includes('previous attempts');
}
