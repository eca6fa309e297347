import { isTimeout } from '../classify/aborts.js';
import type { Abort } from '../errors/errors.js';
import { argumentsWhere } from './streams.js';

type Listener = () => void;

/** One listener for each signal, however many calls share it: Node warns of a leak above ten. */
const watches = new WeakMap<AbortSignal, { listeners: Set<Listener>; tellAll: Listener }>();

/** Returns the function that stops watching. */
export function watchSignal(signal: AbortSignal, listener: Listener): () => void {
  let entry = watches.get(signal);
  if (!entry) {
    const listeners = new Set<Listener>();
    const tellAll = (): void => listeners.forEach((each) => each());
    signal.addEventListener('abort', tellAll);
    watches.set(signal, (entry = { listeners, tellAll }));
  }
  const { listeners, tellAll } = entry;
  listeners.add(listener);
  return () => {
    listeners.delete(listener);
    if (listeners.size > 0) return;
    watches.delete(signal);
    signal.removeEventListener('abort', tellAll);
  };
}

/** Every attempt is given the same signals, so none can succeed once one of them has aborted. */
export function signalsAmong(args: unknown[]): AbortSignal[] {
  const signals = argumentsWhere(args, (value) => value[Symbol.toStringTag] === 'AbortSignal');
  return signals as unknown[] as AbortSignal[];
}

/** A signal that timed out speaks of a slow dependency, and any other of a caller who has left. */
export function abortBy({ reason }: AbortSignal): Abort {
  return { cause: isTimeout(reason) ? 'deadline' : 'cancelled', reason };
}
