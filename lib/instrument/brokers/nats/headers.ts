import { viewOf } from '../../patch.js';
import type { BrokerHeaders } from '../broker-headers.js';

interface NatsHeaders {
  keys(): string[];
  has(name: string): boolean;
  values(name: string): string[];
  append(name: string, value: string): void;
}

interface Client {
  options: { headers?: object };
  natsClient?: { info?: { headers?: boolean } };
  mergeHeaders(...own: unknown[]): NatsHeaders | undefined;
}

/** Core NATS stores nothing, so a request cannot expire in it. */
export const natsHeaders: BrokerHeaders<Client, { getHeaders(): NatsHeaders | undefined }> = {
  client: 'ClientNats',
  server: 'ServerNats',
  add(client, additions) {
    if (!client.natsClient?.info?.headers) return {};
    return {
      mergeHeaders(...args) {
        const own = client.mergeHeaders(...args);
        // Before Nest 12, that is the user's own object, which a later request may use again.
        const missing = Object.entries(additions.headers).filter(([name]) => !own?.has(name));
        if (missing.length === 0) return own;
        const all = emptyHeaders(client);
        for (const name of own?.keys() ?? [])
          for (const value of own!.values(name)) all.append(name, value);
        for (const [name, value] of missing) all.append(name, value);
        return all;
      },
    };
  },
  read(context) {
    const headers = context.getHeaders();
    const entries = headers?.keys().map((name) => [name, headers.values(name).join()]);
    return entries && Object.fromEntries(entries);
  },
};

/** Only Nest knows which of the two NATS packages is in use, so it has to make them. */
function emptyHeaders(client: Client): NatsHeaders {
  return client.mergeHeaders.call(viewOf(client, { options: { headers: {} } }))!;
}
