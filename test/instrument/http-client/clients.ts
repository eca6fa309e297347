import { HttpService } from '@nestjs/axios';
import axios from 'axios';
import got from 'got';
import ky from 'ky';
import { request, type IncomingMessage, type RequestOptions } from 'node:http';
import { text } from 'node:stream/consumers';
import { firstValueFrom } from 'rxjs';

export interface Sending {
  method?: string;
  headers?: Record<string, string>;
}

/** Sends a request and reads the whole answer, as an app would. Throws unless it is a success. */
export type Client = (url: string, sending?: Sending) => Promise<unknown>;

const bodyFor = ({ method = 'GET' }: Sending) => (method.startsWith('P') ? 'order' : undefined);

export async function read(response: Pick<Response, 'text' | 'ok'>) {
  const body = await response.text();
  if (!response.ok) throw new Error('The callee failed');
  return body;
}

export async function answerTo(sent: ReturnType<typeof request>) {
  const response = await new Promise<IncomingMessage>((resolve, reject) =>
    sent.on('response', resolve).on('error', reject),
  );
  const body = await text(response);
  if (response.statusCode! >= 400) throw new Error('The callee failed');
  return body;
}

export const nodeHttp = (url: string, options: RequestOptions = {}) =>
  answerTo(request(url, options).end(bodyFor({ method: options.method })));

const httpService = new HttpService(axios.create({ proxy: false }));

export const clients = {
  fetch: async (url, sending = {}) =>
    read(await fetch(url, { ...sending, body: bodyFor(sending) })),
  'node:http': nodeHttp,
  axios: (url, sending = {}) => axios({ url, ...sending, data: bodyFor(sending), proxy: false }),
  HttpService: (url, sending = {}) =>
    firstValueFrom(httpService.request({ url, ...sending, data: bodyFor(sending) })),
  got: (url, sending = {}) =>
    got(url, { ...(sending as object), body: bodyFor(sending), retry: { limit: 0 } }),
  ky: (url, sending = {}) =>
    ky(url, { ...sending, body: bodyFor(sending), retry: 0, timeout: false }).text(),
} satisfies Record<string, Client>;
