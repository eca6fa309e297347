import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3';
import Anthropic from '@anthropic-ai/sdk';
import {
  createDefaultHttpClient,
  createPipelineRequest,
  RestError,
} from '@azure/core-rest-pipeline';
import { Client as Elasticsearch, HttpConnection } from '@elastic/elasticsearch';
import { request as octokit } from '@octokit/request';
import axios from 'axios';
import { Gaxios } from 'gaxios';
import got from 'got';
import OpenAI from 'openai';
import Stripe from 'stripe';
import { closeLater } from './loopback.js';

process.env.AWS_EC2_METADATA_DISABLED = 'true';

export interface SendOptions {
  /** A POST in place of a GET. */
  write?: boolean;
  signal?: AbortSignal;
  /** The client's own limit, in milliseconds. */
  timeout?: number;
}

type Send = (url: string, options?: SendOptions) => Promise<unknown>;

const methodOf = (write: boolean | undefined) => (write ? 'POST' : 'GET');

function elasticsearch(Connection?: typeof HttpConnection): Send {
  return (node, { write, signal, timeout } = {}) => {
    const client = new Elasticsearch({ node, maxRetries: 0, ...(Connection && { Connection }) });
    closeLater(() => client.close());
    const request = { method: methodOf(write), path: '/orders/_doc' };
    return client.transport.request(request, { signal, requestTimeout: timeout });
  };
}

/** Each sends one request to a loopback server, with a dummy key and its own retries off. */
export const sdks = {
  async fetch(url, { write, signal } = {}) {
    const response = await fetch(url, { method: methodOf(write), signal });
    if (!response.ok) throw new Error(await response.text());
  },
  axios: (url, { write, ...rest } = {}) =>
    axios({ url, method: methodOf(write), proxy: false, ...rest }),
  got: async (url, { write, signal, timeout } = {}) =>
    got(url, {
      method: methodOf(write),
      signal,
      timeout: { request: timeout },
      retry: { limit: 0 },
    }),
  async OpenAI(baseURL, { write, signal, timeout } = {}) {
    const client = new OpenAI({ baseURL, apiKey: 'dummy', maxRetries: 0, timeout });
    return write ? client.post('/responses', { body: {}, signal }) : client.models.list({ signal });
  },
  async Anthropic(baseURL, { write, signal, timeout } = {}) {
    const client = new Anthropic({ baseURL, apiKey: 'dummy', maxRetries: 0, timeout });
    return write
      ? client.post('/v1/messages', { body: {}, signal })
      : client.get('/v1/models', { signal });
  },
  async Stripe(url, { write, timeout } = {}) {
    const { hostname: host, port } = new URL(url);
    const settings = { host, port, timeout, maxNetworkRetries: 0, telemetry: false };
    const client = new Stripe('sk_test_dummy', { ...settings, protocol: 'http' });
    return write ? client.customers.create({}) : client.balance.retrieve();
  },
  AWS(endpoint, { signal } = {}) {
    const credentials = { accessKeyId: 'dummy', secretAccessKey: 'dummy' };
    const settings = { endpoint, credentials, region: 'us-east-1', forcePathStyle: true };
    const client = new S3Client({ ...settings, maxAttempts: 1 });
    closeLater(() => client.destroy());
    return client.send(new GetObjectCommand({ Bucket: 'b', Key: 'k' }), { abortSignal: signal });
  },
  async Azure(url, { write, signal: abortSignal, timeout } = {}) {
    const settings = { url, abortSignal, timeout, allowInsecureConnection: true };
    const request = createPipelineRequest({ ...settings, method: methodOf(write) });
    const response = await createDefaultHttpClient().sendRequest(request);
    // As every generated client does.
    if (response.status >= 400)
      throw new RestError('Failed', { statusCode: response.status, request, response });
  },
  Google: (url, { write, ...rest } = {}) =>
    new Gaxios().request({ url, method: methodOf(write), noProxy: [url], ...rest }),
  Octokit: (baseUrl, { write, signal } = {}) =>
    octokit(`${methodOf(write)} /issues`, { baseUrl, request: { signal } }),
  Elasticsearch: elasticsearch(),
  'Elasticsearch on node:http': elasticsearch(HttpConnection),
} satisfies Record<string, Send>;

export type Sdk = keyof typeof sdks;
