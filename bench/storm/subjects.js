// A subject opens a client: `call(send)` makes one call, in which each `send()` is one request.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RetryModule, RetryService } from '../../dist/esm/index.js';
import { sleep } from './virtual-clock.js';

export const library = (name, options) => ({
  name,
  async open(scenarioOptions) {
    const module = RetryModule.forRoot({ defaults: { ...scenarioOptions, ...options } });
    const app = await NestFactory.createApplicationContext(module, { logger: false });
    const retry = app.get(RetryService);
    return { call: (send) => retry.execute(send), close: () => app.close() };
  },
});

export const ours = library('nestjs-retryable', {});
export const plain = library('Plain retry', { budget: false });

/** The library's default attempts and backoff, under a model of a published budget. */
const model = (name, createBudget) => ({
  name,
  open() {
    const budget = createBudget();
    async function call(send) {
      budget.onCall?.();
      for (let attempt = 1; ; attempt++) {
        try {
          await send();
          return budget.onSuccess?.(attempt > 1);
        } catch (error) {
          budget.onFailure?.();
          if (attempt === 3 || !budget.tryRetry()) throw error;
          await sleep(100 * 2 ** (attempt - 1) * (1 + Math.random()));
        }
      }
    }
    return { call, close() {} };
  },
});

/** `maxTokens: 10, tokenRatio: 0.1`: no retry at or below half of the tokens. */
const grpc = model('gRPC throttle', () => {
  let tokens = 10;
  return {
    onSuccess: () => (tokens = Math.min(10, tokens + 0.1)),
    onFailure: () => (tokens = Math.max(0, tokens - 1)),
    tryRetry: () => tokens > 5,
  };
});

/** 500 tokens. A retry costs 5, which it gets back if it succeeds; a first success earns 1. */
const aws = model('AWS quota', () => {
  let tokens = 500;
  return {
    onSuccess: (wasRetry) => (tokens = Math.min(500, tokens + (wasRetry ? 5 : 1))),
    tryRetry() {
      if (tokens < 5) return false;
      tokens -= 5;
      return true;
    },
  };
});

/** Over the last 10 s: 10 retries a second, and one for every five calls. */
const finagle = model('Finagle budget', () => {
  const earnedIn = [];
  const second = () => Math.floor(performance.now() / 1000);
  const add = (amount) => (earnedIn[second()] = (earnedIn[second()] ?? 0) + amount);
  return {
    onCall: () => add(0.2),
    tryRetry() {
      const recent = earnedIn.slice(Math.max(0, second() - 9));
      if (recent.reduce((sum, amount) => sum + amount, 100) < 1) return false;
      add(-1);
      return true;
    },
  };
});

export const models = [grpc, aws, finagle];
