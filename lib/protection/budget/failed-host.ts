import { errorsWithin } from '../../classify/causes.js';
import { field, numberField, textField } from '../../classify/field.js';

/** The host of the request that was seen to fail, or else the one that the error or Response names. */
export function failedHost(failedUrl: string | undefined, failure: unknown): string | undefined {
  let host = hostIn(failedUrl);
  for (const error of host ? [] : errorsWithin(failure)) host ??= hostNamedBy(error);
  return host;
}

function hostNamedBy(error: unknown): string | undefined {
  for (const holder of [error, field(error, 'response'), field(error, 'config')]) {
    const host = hostIn(textField(holder, 'url'));
    if (host) return host;
  }
  // Node's network errors. Without a code, an `address` may as well be a customer's.
  const name =
    textField(error, 'code') && (textField(error, 'hostname') || textField(error, 'address'));
  if (!name) return undefined;
  const port = numberField(error, 'port');
  return port ? `${name}:${port}` : name;
}

function hostIn(url: string | undefined): string | undefined {
  return (url && URL.canParse(url) && new URL(url).host) || undefined;
}
