import { ReadStream } from 'node:fs';
import { Socket } from 'node:net';
import { Readable, Stream } from 'node:stream';
import { field } from '../../classify/field.js';
import { storage } from '../../context/scope.js';
import { noteRead } from '../http-client/spent-bodies.js';
import type { Instrument } from '../instrument.js';
import { symbolField } from '../internals.js';
import { ignoreErrors, type AnyMethod } from '../patch.js';

/** axios, got and the SDKs hide a body's stream from the request, so this listens at the stream. */
export const nodeStreams: Instrument = {
  name: 'node:stream',
  kind: 'client',
  lost: 'A retry may upload what is left of a stream that an earlier attempt has read.',
  install(patches) {
    // Not `wrap`, whose extra steps would show: every request calls this several times.
    patches.replace<AnyMethod<Readable>>(Stream.prototype, 'on', (on, isActive) => {
      return function (event, listener) {
        if ((event === 'data' || event === 'readable') && isActive()) noteReading(this);
        return on.call(this, event, listener);
      };
    });
    // form-data starts its parts this way.
    patches.wrap<AnyMethod<Readable>>(Readable.prototype, 'resume', (resume, stream, args) => {
      noteReading(stream);
      return resume.apply(stream, args);
    });
    patches.wrap<AnyMethod<unknown>>(Readable, 'from', (from, self, args) => {
      if (typeof field(args[0], 'next') === 'function') noteReading(args[0] as object);
      return from.apply(self, args);
    });
  },
};

function noteReading(stream: object): void {
  const scope = storage.getStore();
  if (scope?.operation.attempts === undefined) return;
  ignoreErrors(() => isConnection(stream) || noteRead(scope, sourceOf(stream)));
}

/** Streams of one open file share its position, unless they are given a `start`. */
function sourceOf(stream: object): object {
  if (!(stream instanceof ReadStream) || field(stream, 'start') !== undefined) return stream;
  return symbolField(stream, 'kHandle') ?? stream;
}

/** A driver listens anew to its socket, or to the messages parsed from it, for each command. */
function isConnection(stream: object): boolean {
  if (stream instanceof Socket) return true;
  const state = field(stream, '_readableState');
  const piped = field(field(state, 'pipes'), 'length') || field(state, 'pipesCount');
  return state !== undefined && !piped && field(stream, 'writable') === true;
}
