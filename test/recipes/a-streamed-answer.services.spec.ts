import { jest } from '@jest/globals';
import { Test, type TestingModule } from '@nestjs/testing';
import { RateLimitedError, RetryMetricsService, RetryModule } from 'nestjs-retryable';
import { eventually } from '../deferred/queue-app.js';
import { callee, inTurn, reset, status, type Answer } from '../instrument/http-client/callee.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';

const chunk = (delta: object) => `data: ${JSON.stringify({ choices: [{ delta }] })}\n\n`;
const OPENING = chunk({ role: 'assistant', content: '' });
const OVERLOADED = `data: ${JSON.stringify({ error: { type: 'server_error', message: 'Overloaded' } })}\n\n`;

const streaming =
  (...events: string[]): Answer =>
  (response) =>
    response.writeHead(200, { 'content-type': 'text/event-stream' }).end(OPENING + events.join(''));
const hello = streaming(chunk({ content: 'Hel' }), chunk({ content: 'lo' }), 'data: [DONE]\n\n');

let redis: TestServer;
let recipe: typeof import('./a-streamed-answer.js');
const replicas: TestingModule[] = [];

beforeAll(async () => {
  redis = await startRedis();
  Object.assign(process.env, { REDIS_URL: redis.url, OPENAI_API_KEY: 'dummy' });
  recipe = await import('./a-streamed-answer.js');
});

// Not after each test: the first app to close disconnects the recipe's one client.
afterAll(async () => {
  await Promise.all(replicas.map((app) => app.close()));
  await redis.stop();
});

async function startReplica(url: string) {
  process.env.OPENAI_BASE_URL = url;
  const imports = [RetryModule.forRoot(), recipe.AssistantModule];
  const app = await Test.createTestingModule({ imports }).compile();
  replicas.push(await app.init());
  return {
    state: () => app.get(RetryMetricsService).snapshot().dependencies.openai,
    ask: async (words: string[] = []) => {
      for await (const word of app.get(recipe.Assistant).answer('Hi')) words.push(word);
      return words;
    },
  };
}

it('retries until the first word, also once the stream has opened', async () => {
  const { url, received } = await callee(inTurn(reset, streaming(OVERLOADED), hello));
  expect(await (await startReplica(url)).ask()).toEqual(['Hel', 'lo']);
  expect(received).toHaveLength(3);
});

it('passes on a failure that follows the first word, and repeats nothing', async () => {
  const cutShort = streaming(chunk({ content: 'Hel' }), OVERLOADED);
  const { url, received } = await callee(inTurn(cutShort, hello));
  const words: string[] = [];
  await expect((await startReplica(url)).ask(words)).rejects.toThrow('Overloaded');
  expect(words).toEqual(['Hel']);
  expect(received).toHaveLength(1);
});

it('pauses the other replica for as long as a 429 asks', async () => {
  const arrivals: number[] = [];
  const answer = inTurn(status(429, { 'retry-after': '2' }), hello);
  const { url } = await callee((...args) => (arrivals.push(performance.now()), answer(...args)));
  const [one, other] = [await startReplica(url), await startReplica(url)];
  const first = one.ask();
  await eventually(() => expect(other.state().pause?.state).toBe('paused'));
  expect(await Promise.all([first, other.ask()])).toEqual([
    ['Hel', 'lo'],
    ['Hel', 'lo'],
  ]);
  expect(arrivals[1] - arrivals[0]).toBeGreaterThan(1900);
});

it('holds two replicas to one limit, and refuses whoever would wait too long', async () => {
  const { url, received } = await callee(hello);
  const pair = [await startReplica(url), await startReplica(url)];
  // A limit of its own would let each replica take its 15: five at once, and ten within 2 s.
  const asked = pair.flatMap(({ ask }) => Array.from({ length: 15 }, () => ask()));
  const refusals: unknown[] = [];
  await Promise.all(asked.map((answer) => answer.catch((error) => refusals.push(error))));
  expect(received.length).toBeGreaterThan(0);
  // With a second to spare, for a stall between the two replicas' requests to Redis.
  expect(received.length).toBeLessThanOrEqual(20);
  expect(refusals).toEqual(Array(30 - received.length).fill(expect.any(RateLimitedError)));
});

it('still answers while Redis is down', async () => {
  // ioredis prints each failure to reconnect.
  jest.spyOn(console, 'error').mockImplementation(() => {});
  const { ask } = await startReplica((await callee(hello)).url);
  await redis.kill();
  expect(await ask()).toEqual(['Hel', 'lo']);
});
