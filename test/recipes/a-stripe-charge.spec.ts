import { RetryTestingModule } from 'nestjs-retryable/testing';
import Stripe from 'stripe';
import { callee, inTurn, reset, type Answer } from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { Payments, PaymentsModule } from './a-stripe-charge.js';

process.env.STRIPE_KEY = 'sk_test_dummy';

const intent: Answer = (response, { headers }) =>
  response.end(JSON.stringify({ id: `pi_${String(headers['idempotency-key'])}` }));

const error =
  (code: number, type: string, headers = {}): Answer =>
  (response) =>
    response.writeHead(code, headers).end(JSON.stringify({ error: { type } }));

/** Stripe makes one charge for each key that it sees, whatever then becomes of its answer. */
async function start(...answers: Answer[]) {
  const { port, received } = await callee(inTurn(...answers));
  const { app } = await boot({ imports: [PaymentsModule, RetryTestingModule] });
  // The recipe's own client, so that its settings are the ones under test.
  const stripe = app.get(Stripe);
  stripe._setApiField('host', '127.0.0.1');
  stripe._setApiField('port', port);
  stripe._setApiField('protocol', 'http');
  expect(stripe.getApiField('host')).toBe('127.0.0.1');
  return {
    charge: (id: string) => app.get(Payments).charge(id, 1999, 'cus_1', 'pm_1'),
    keys: () => received.map(({ headers }) => headers['idempotency-key']),
    bodies: () => new Set(received.map(({ body }) => body)),
  };
}

it('makes one charge through lost replies, a conflict and a rate limit', async () => {
  const inProgress = error(409, 'idempotency_error');
  const limited = error(429, 'invalid_request_error');
  const { charge, keys, bodies } = await start(reset, reset, inProgress, limited, intent);
  expect(await charge('a')).toMatchObject({ id: 'pi_a' });
  expect(keys()).toEqual(['a', 'a', 'a', 'a', 'a']);
  expect([...bodies()]).toEqual([expect.stringContaining('amount=1999')]);
});

it('sends the same key when the call is made again, and another for another payment', async () => {
  const { charge, keys } = await start(intent);
  for (const id of ['a', 'a', 'b']) await charge(id);
  expect(keys()).toEqual(['a', 'a', 'b']);
});

it("gives up after five requests, with Stripe's own error", async () => {
  const { charge, keys } = await start(error(503, 'api_error'));
  await expect(charge('a')).rejects.toBeInstanceOf(Stripe.errors.StripeAPIError);
  expect(keys()).toHaveLength(5);
});

it.each([
  ['a declined card', error(402, 'card_error'), 'StripeCardError'],
  [
    'what Stripe says not to',
    error(500, 'api_error', { 'stripe-should-retry': 'false' }),
    'StripeAPIError',
  ],
])('does not retry %s', async (_, answer, type) => {
  const { charge, keys } = await start(answer, intent);
  await expect(charge('a')).rejects.toMatchObject({ type });
  expect(keys()).toHaveLength(1);
});
