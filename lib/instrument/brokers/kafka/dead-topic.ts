import type { DeadLetters } from '../../consumers/broker.js';
import { wrapOwn } from '../../patch.js';

interface Message {
  key?: unknown;
  value?: unknown;
  headers?: object;
}

interface Context {
  getMessage(): object;
  getTopic(): string;
}

export interface TopicServer {
  groupId: string;
  parser: object;
  producer: { send(record: { topic: string; messages: Message[] }): Promise<unknown> };
}

/** `<topic>.dead`, which all groups that read the topic share. */
export function deadTopicOf(server: TopicServer): DeadLetters<Context> {
  // A context has only the parsed message, which its handler may have changed.
  const originals = new WeakMap<object, Message>();
  wrapOwn(server.parser, 'parse', (parse, parser, args) => {
    const parsed = parse.apply(parser, args) as object;
    originals.set(parsed, args[0] as Message);
    return parsed;
  });
  const nameFor = (context: Context): string => `${context.getTopic()}.dead`;
  return {
    nameFor,
    async add(context) {
      const { key, value, headers } = originals.get(context.getMessage())!;
      const message = { key, value, headers: { ...headers, 'retry-group': server.groupId } };
      await server.producer.send({ topic: nameFor(context), messages: [message] });
    },
  };
}
