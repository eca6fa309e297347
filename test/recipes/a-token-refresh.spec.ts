import { RetryTestingModule } from 'nestjs-retryable/testing';
import { gate } from '../deferred/queue-app.js';
import {
  callee,
  inTurn,
  ok,
  reset,
  status,
  until,
  type Answer,
} from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { Crm } from './a-token-refresh.js';

const issue: Answer = (response, _, count) => response.end(`{"access_token":"t${count}"}`);

/** Takes every token but the first. */
const expiring: Answer = (response, request, count) =>
  status(request.headers.authorization === 'Bearer t1' ? 401 : 200)(response, request, count);

async function start(contacts: Answer, tokens: Answer = issue) {
  const sent = { logins: 0, tokens: [] as unknown[] };
  const { url } = await callee((response, request) => {
    if (request.url === '/oauth/token') return tokens(response, request, ++sent.logins);
    return contacts(response, request, sent.tokens.push(request.headers.authorization));
  });
  Object.assign(process.env, { CRM_URL: url.slice(0, -1), CRM_CREDENTIALS: 'dummy' });
  const { app } = await boot({ imports: [RetryTestingModule], providers: [Crm] });
  return { sent, add: () => app.get(Crm).addContact('ann@example.test') };
}

it('refreshes once for twenty calls that meet a 401 together', async () => {
  const { sent, add } = await start(expiring);
  await Promise.all(Array.from({ length: 20 }, add));
  expect(sent.logins).toBe(2);
  expect(sent.tokens.filter((token) => token === 'Bearer t2')).toHaveLength(20);
});

it('keeps the new token when a 401 for the old one comes late', async () => {
  const late = gate();
  const slowly: Answer = (...args) => late.opened.then(() => expiring(...args));
  const { sent, add } = await start(inTurn(slowly, expiring));
  const slow = add();
  await until(() => sent.tokens.length === 1);
  await add();
  late.open();
  await slow;
  expect(sent).toEqual({ logins: 2, tokens: ['Bearer t1', 'Bearer t1', 'Bearer t2', 'Bearer t2'] });
});

it.each([
  ['a 503', status(503)],
  ['a lost reply', reset],
])('logs in again after %s, for every call that waited', async (_, fault) => {
  const { sent, add } = await start(ok, inTurn(fault, issue));
  await Promise.all([add(), add()]);
  expect(sent).toEqual({ logins: 2, tokens: ['Bearer t2', 'Bearer t2'] });
});

it('gives up after three tokens that are all refused', async () => {
  const { sent, add } = await start(status(401));
  await expect(add()).rejects.toThrow('No contact added');
  expect(sent).toEqual({ logins: 3, tokens: ['Bearer t1', 'Bearer t2', 'Bearer t3'] });
});

it('does not repeat a POST that may have added the contact', async () => {
  const { sent, add } = await start(inTurn(status(500), ok));
  await expect(add()).rejects.toThrow('No contact added');
  expect(sent.tokens).toHaveLength(1);
});
