import { KINDS } from './service.js';

export const REQUESTS_PER_SECOND = 50;
/** A slow machine gets fewer requests, not a longer queue. */
const MOST_OPEN = 40;
const CHANCE_OF_DISCONNECT = 0.08;
const LATEST_DISCONNECT_MS = 30;

/** The users of the first service. They never retry. */
export class Traffic {
  sent = 0;
  open = 0;
  /** Answers for another request, and POSTs that were confirmed but had no effect. */
  wrongAnswers = 0;
  byKind = Object.fromEntries(KINDS.map((kind) => [kind, { sent: 0, succeeded: 0 }]));

  constructor(chain, chaos, effects) {
    Object.assign(this, { chain, chaos, effects });
  }

  /** Sends requests until `work` has settled. */
  async during(work) {
    const timer = setInterval(() => {
      if (this.open < MOST_OPEN && this.chain.services[0].listening) void this.send();
    }, 1000 / REQUESTS_PER_SECOND);
    try {
      return await work();
    } finally {
      clearInterval(timer);
    }
  }

  async send() {
    const { chaos } = this;
    const id = this.sent++;
    const kind = chaos.pick(KINDS);
    const leaves = chaos.random() < CHANCE_OF_DISCONNECT;
    const signal = leaves
      ? AbortSignal.timeout(Math.ceil(chaos.random() * LATEST_DISCONNECT_MS))
      : undefined;
    this.byKind[kind].sent++;
    this.open++;
    try {
      const response = await fetch(this.chain.urlOf(0, kind, id), {
        method: kind === 'read' ? 'GET' : 'POST',
        headers: kind === 'keyed' ? { 'idempotency-key': `user-${id}` } : {},
        signal,
      });
      const answer = await response.json();
      if (!response.ok || answer.fallbackOf) return;
      this.byKind[kind].succeeded++;
      if (answer.id !== id || (kind !== 'read' && !this.effects[id])) this.wrongAnswers++;
    } catch (error) {
      if (error === signal?.reason) chaos.occurred['client disconnect']++;
    } finally {
      this.open--;
    }
  }
}
