import { headerValues } from '../../classify/headers.js';

/** Gives a header of an outgoing request, however its client holds them. */
export type HeaderReader = (lowerCaseName: string) => string | undefined;

export function headerReader(headers: unknown): HeaderReader {
  return (name) => headerValues(headers, name)[0];
}
