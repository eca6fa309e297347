import { throwError } from 'rxjs';
import { field, numberField } from '../../classify/field.js';
import type { RequestLimits } from '../../context/request-scope.js';
import type { Runtime } from '../../context/runtime.js';
import { DeadlineExceededError } from '../../errors/errors.js';
import { now } from '../../time/clock.js';
import { expiredRequestId } from '../../wire/expiry.js';
import type { BrokerHeaders } from '../brokers/broker-headers.js';
import { ignoreErrors } from '../patch.js';
import { MessageScope } from '../rpc/message-scope.js';
import { ownErrorOf } from '../rpc/own-error.js';
import { errorReply } from './error-reply.js';

// Both ends of the answer to a request that has outlived its deadline in a broker.

/** A clock that has been set right should not go on giving requests extra time. */
const LEAD_KEPT_MS = 10 * 60_000;

/** How far the clock of a client's servers is known to be ahead of ours. */
const leads = new WeakMap<object, { ms: number; until: number }>();

/** A request that is answered without running its guards or its handler. */
export class ExpiredRequest extends MessageScope {
  private readonly clock = Date.now();

  constructor(
    runtime: Runtime,
    limits: RequestLimits,
    private readonly id: string,
  ) {
    super(runtime, limits);
  }

  override handle(): Promise<unknown> {
    const late = errorReply(ownErrorOf(new DeadlineExceededError())!);
    return super.handle(() => throwError(() => ({ ...late, expired: this.id, clock: this.clock })));
  }
}

/** Settles the request and gives its id, if it has expired. */
export function discardIfExpired(
  { queue }: BrokerHeaders,
  server: object,
  context: unknown,
  headers: unknown,
): string | undefined {
  const id = queue && expiredRequestId(headers);
  if (!id || !queue.isRequest(context as never, id)) return undefined;
  // If its channel has closed, it comes again and expires again.
  ignoreErrors(() => queue.discard?.(context as never, server as never));
  return id;
}

/** A deadline on the clock of `now()`, as the wall clock of the client's servers will show it. */
export function onServersClock(client: object, deadline: number): number {
  const lead = leads.get(client);
  return Date.now() + (deadline - now()) + (lead && now() < lead.until ? lead.ms : 0);
}

/** Whether the error says that this very request was not run. A server may pass on another's. */
export function noteExpiry(client: object, error: unknown, requestId: string | undefined): boolean {
  if (requestId === undefined || field(error, 'expired') !== requestId) return false;
  const ms = (numberField(error, 'clock') ?? 0) - Date.now();
  if (ms > 0) leads.set(client, { ms, until: now() + LEAD_KEPT_MS });
  return true;
}
