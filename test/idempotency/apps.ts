import { Logger, type ModuleMetadata } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { Test } from '@nestjs/testing';
import {
  IdempotencyModule,
  MemoryIdempotencyStore,
  type IdempotencyModuleOptions,
} from 'nestjs-retryable/idempotency';
import { closeAfterTest } from '../support/apps.js';
import { FastifyAdapter } from '../support/fastify.js';

export type Platform = 'express' | 'fastify';

/** The errors that were logged during the test. */
export const logged: string[] = [];
const logger = {
  log() {},
  warn() {},
  error: (message: unknown) => void logged.push(String(message)),
};

beforeEach(() => {
  logged.length = 0;
  Logger.overrideLogger(logger);
});

function compile(metadata: ModuleMetadata, options: Partial<IdempotencyModuleOptions>) {
  const idempotency = IdempotencyModule.forRoot({
    store: new MemoryIdempotencyStore(),
    scope: (request) => request.headers['x-user'],
    ...options,
  });
  const imports = [idempotency, ...(metadata.imports ?? [])];
  return Test.createTestingModule({ ...metadata, imports })
    .setLogger(logger)
    .compile();
}

/** An app without a server. */
export async function start(
  metadata: ModuleMetadata,
  options: Partial<IdempotencyModuleOptions> = {},
) {
  const app = await compile(metadata, options);
  await app.init();
  return closeAfterTest(app);
}

export interface Sending {
  key?: string | null;
  user?: string | null;
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export async function serve(
  platform: Platform,
  metadata: ModuleMetadata,
  options: Partial<IdempotencyModuleOptions> = {},
  prepare?: (app: any) => unknown,
) {
  const adapter =
    platform === 'express'
      ? new ExpressAdapter()
      : new FastifyAdapter({ forceCloseConnections: true });
  const module = await compile(metadata, options);
  const app = closeAfterTest(
    module.createNestApplication(adapter, { forceCloseConnections: true }),
  );
  await prepare?.(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  async function post(
    path: string,
    { key = 'k', user = 'ann', body = {}, headers, signal }: Sending = {},
  ) {
    const form = body instanceof FormData;
    const response = await fetch(url + path, {
      method: 'POST',
      redirect: 'manual',
      signal,
      body: form || typeof body === 'string' ? body : JSON.stringify(body),
      headers: {
        ...(!form && { 'content-type': 'application/json' }),
        ...(key !== null && { 'idempotency-key': key }),
        ...(user !== null && { 'x-user': user }),
        ...headers,
      },
    });
    const text = await response.text();
    return {
      status: response.status,
      headers: Object.fromEntries(response.headers),
      text,
      json: () => JSON.parse(text),
      replayed: response.headers.get('idempotent-replayed') === 'true',
    };
  }

  /** Repeats a request for as long as it is told that the first is still running. */
  async function postUntilDone(path: string, sending?: Sending) {
    for (let tries = 0; tries < 500; tries++) {
      const response = await post(path, sending);
      if (response.status !== 409) return response;
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
    throw new Error('The key was never freed');
  }

  return { app, url, post, postUntilDone };
}

/** Holds a method at `pass()` until `open()`. */
export function createGate() {
  let open!: () => void;
  let arrive!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  const reached = new Promise<void>((resolve) => (arrive = resolve));
  return { open, reached, pass: () => (arrive(), opened) };
}

/** A store whose operations can be made to fail, or to wait for `thaw()`. */
export class FaultyStore extends MemoryIdempotencyStore {
  mode: 'up' | 'down' | 'frozen' = 'up';
  private readonly waiting: (() => void)[] = [];

  thaw() {
    this.mode = 'up';
    for (const resume of this.waiting.splice(0)) resume();
  }

  override async put(...args: Parameters<MemoryIdempotencyStore['put']>) {
    await this.fault();
    return super.put(...args);
  }

  override async remove(id: string, claim: string) {
    await this.fault();
    return super.remove(id, claim);
  }

  private async fault() {
    if (this.mode === 'down') throw new Error('connection lost');
    if (this.mode === 'frozen') await new Promise<void>((resolve) => this.waiting.push(resolve));
  }
}
