import { once } from 'node:events';
import { createRequire } from 'node:module';
import { ServiceUnavailableException } from '@nestjs/common';
import { RetryContext, type RetryOptions } from 'nestjs-retryable';
import { boot, closeAfterTest } from '../support/apps.js';

const require = createRequire(import.meta.url);

export const IOREDIS = { 'ioredis 5': require('ioredis5'), 'ioredis 6': require('ioredis') };
export const NODE_REDIS = {
  'node-redis 4': require('redis4'),
  'node-redis 5': createRequire(require.resolve('@keyv/redis'))('@redis/client'),
  'node-redis 6': require('redis'),
};

export type Command = string[];

/** What the tests ask of either kind of client. */
export interface Client {
  own: any;
  send: (...command: Command) => Promise<unknown>;
  pipeline: (...commands: Command[]) => Promise<unknown>;
  multi: (...commands: Command[]) => Promise<unknown>;
}

export function ioredis({ Redis }: any, url: string, options = {}) {
  const own = new Redis(url, { retryStrategy: () => 10, ...options }).on('error', () => {});
  closeAfterTest({ close: async () => own.disconnect() });
  return own;
}

/** Of a client, a pool or a cluster. */
export async function opened(own: any) {
  own.on('error', () => {});
  closeAfterTest({ close: async () => own.isOpen && (own.destroy ?? own.disconnect).call(own) });
  await own.connect();
  return own;
}

export async function viaIoredis(own: any): Promise<Client> {
  if (own.status !== 'ready') await once(own, 'ready');
  const lower = (commands: Command[]) =>
    commands.map(([name, ...args]) => [name.toLowerCase(), ...args]);
  return {
    own,
    send: (...command) => own.call(...command),
    async pipeline(...commands) {
      const replies: unknown[][] = await own.pipeline(lower(commands)).exec();
      for (const [error] of replies) if (error) throw error;
    },
    multi: (...commands) => own.multi(lower(commands)).exec(),
  };
}

export function viaNodeRedis(own: any): Client {
  const batch = (commands: Command[]) =>
    commands.reduce((multi, command) => multi.addCommand(command), own.multi());
  return {
    own,
    send: (...command) => own.sendCommand(command),
    pipeline: (...commands) => batch(commands).execAsPipeline(),
    multi: (...commands) => batch(commands).exec(),
  };
}

type Connect = (url: string, options?: { offlineQueue?: boolean }) => Promise<Client>;

/** None sends a command again by itself, so every effect that is counted is that of an attempt. */
export const CLIENTS: [string, Connect][] = [
  ...Object.entries(IOREDIS).flatMap(([name, driver]) =>
    [false, true].map((enableAutoPipelining): [string, Connect] => [
      enableAutoPipelining ? `${name} with auto-pipelining` : name,
      (url, { offlineQueue: enableOfflineQueue = true } = {}) =>
        viaIoredis(
          ioredis(driver, url, {
            enableAutoPipelining,
            enableOfflineQueue,
            maxRetriesPerRequest: 0,
          }),
        ),
    ]),
  ),
  ...Object.entries(NODE_REDIS).map(([name, { createClient }]): [string, Connect] => [
    name,
    async (url, { offlineQueue = true } = {}) => {
      const socket = { reconnectStrategy: () => 10 };
      return viaNodeRedis(
        await opened(createClient({ url, socket, disableOfflineQueue: !offlineQueue })),
      );
    },
  ]),
];

export const unavailable = () => new ServiceUnavailableException();

export const QUICKLY = { backoff: 1, budget: false } as const;

/** Starts an app, in which any error is worth three attempts. */
export async function startCalls() {
  const { retry } = await boot({}, { defaults: QUICKLY });

  /** How many attempts a call makes whose `work` fails, or is followed by a 503. */
  async function attemptsOf(work: (attempt: number) => unknown, options: RetryOptions = {}) {
    let attempts = 0;
    const method = async () => {
      await work(++attempts);
      throw unavailable();
    };
    await retry.execute(method, { retryOn: () => true, ...options }).catch(() => {});
    return attempts;
  }

  /** What `write` gives when a timed-out attempt makes it while its retry runs. */
  async function whenSuperseded(write: () => Promise<unknown>) {
    let wake!: () => void;
    const woken = new Promise<void>((resolve) => (wake = resolve));
    let late!: Promise<unknown>;
    const method = async () => {
      if (RetryContext.current()!.attempt === 1) return (late = woken.then(write));
      wake();
      await late.catch(() => {});
    };
    await retry.execute(method, { attemptTimeout: 100 });
    return late;
  }

  return { retry, attemptsOf, whenSuperseded };
}
