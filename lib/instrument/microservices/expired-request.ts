import { throwError } from 'rxjs';
import { field, numberField, textField } from '../../classify/field.js';
import type { RequestLimits } from '../../context/request-scope.js';
import type { Runtime } from '../../context/runtime.js';
import { DeadlineExceededError } from '../../errors/errors.js';
import { now } from '../../time/clock.js';
import { expiredRequestId, expiryValue } from '../../wire/expiry.js';
import type { BrokerHeaders } from '../brokers/broker-headers.js';
import { ignoreErrors } from '../patch.js';
import { MessageScope } from '../rpc/message-scope.js';
import { ownErrorOf } from '../rpc/own-error.js';
import type { PacketLimits } from './brokers.js';
import { errorReply } from './error-reply.js';

// Both ends of the answer to a request that has outlived its deadline in a broker.

/** A clock that has been set right should not go on giving requests extra time. */
const LEAD_KEPT_MS = 10 * 60_000;

/** How far the clock of a client's servers is known to be ahead of ours. */
const leads = new WeakMap<object, { ms: number; until: number }>();

/** What the answer has beside the error. `group` is empty if the broker has no groups. */
type Expiry = { expired: string; clock: number; group: string };

/** A request that is answered without running its guards or its handler. */
export class ExpiredRequest extends MessageScope {
  constructor(
    runtime: Runtime,
    limits: RequestLimits,
    private readonly expiry: Expiry,
  ) {
    super(runtime, limits);
  }

  override handle(): Promise<unknown> {
    const late = errorReply(ownErrorOf(new DeadlineExceededError())!);
    return super.handle(() => throwError(() => ({ ...late, ...this.expiry })));
  }
}

/** Settles the request and says what to answer, if it has expired. */
export function discardIfExpired(
  { queue }: BrokerHeaders,
  server: object,
  context: unknown,
  headers: unknown,
  { callerMs }: RequestLimits,
): Expiry | undefined {
  const group = queue?.groupOf?.(server as never) ?? '';
  // A caller that is not trusted has no deadline here, and so no expiry either.
  const id = queue && expiredRequestId(headers, group, callerMs < Infinity);
  if (!id || !queue.mayExpire(context as never, id)) return undefined;
  // If its channel has closed, the request comes again.
  ignoreErrors(() => queue.discard?.(context as never, server as never));
  return { expired: id, clock: Date.now(), group };
}

/** The expiry for a deadline on the clock of `now()`, as the client's servers' wall clock will show it. */
export function expiryAt(client: object, deadline: number): PacketLimits['expiryOf'] {
  if (deadline === Infinity) return undefined;
  const lead = leads.get(client);
  const epochMs = Date.now() + (deadline - now()) + (lead && now() < lead.until ? lead.ms : 0);
  return (requestId) => expiryValue(epochMs, requestId);
}

/** The group that refused this very request, if the error says so. A server may pass on another's. */
export function noteExpiry(
  client: object,
  error: unknown,
  requestId: string | undefined,
): string | undefined {
  if (requestId === undefined || field(error, 'expired') !== requestId) return undefined;
  const ms = (numberField(error, 'clock') ?? 0) - Date.now();
  if (ms > 0) leads.set(client, { ms, until: now() + LEAD_KEPT_MS });
  return textField(error, 'group');
}
