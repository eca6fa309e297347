import type { Microservices } from '../microservices/load.js';

export type Headers = Record<string, string>;

/** What we add to one request. Asked as it leaves, when Nest has given it an id. */
export interface Additions {
  readonly headers: Headers;
  /** The header by which a server may refuse the request, which can have it sent again. */
  expiry(): Headers;
  /** When the broker may discard the request, if nobody will wait for it any longer. */
  timeToLiveMs(): number | undefined;
}

/** Where one broker keeps a request's headers. The user's own headers and options always win. */
export interface BrokerHeaders<Client = never, Context = never, Server = never> {
  /** The classes' names among the exports of `@nestjs/microservices`. */
  client: 'ClientRMQ' | 'ClientKafka' | 'ClientNats' | 'ClientMqtt';
  server: 'ServerRMQ' | 'ServerKafka' | 'ServerNats' | 'ServerMqtt';
  /** The members that Nest's `publish` is to see in place of the client's own. */
  add(client: Client, additions: Additions): Partial<Client>;
  /** A copy of a request's data, if Nest would change it in sending. */
  protect?(data: unknown, nest: Microservices): unknown;
  read(context: Context): unknown;
  /** Only for a broker whose replies have no `status`. Gives the way to flag a request's error reply. */
  flagReplies?(server: object): (context: Context) => void;
  /** Only for a broker whose requests have an `expiry`. */
  queue?: {
    /** Whether the message is the request that Nest gave this id, and is not known to have come before. */
    mayExpire(context: Context, id: string): boolean;
    /** Only where each group of consumers gets a request, and none can tell if it has had it before. */
    groupOf?(server: Server): string;
    /** Settles a request in place of its handler, which will not run. */
    discard?(context: Context, server: Server): void;
  };
}
