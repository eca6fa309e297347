import { setTimeout as sleep } from 'node:timers/promises';
import { check, printTable } from '../report.js';
import { Audit } from './audit.js';
import { Chain } from './chain.js';
import { Chaos } from './chaos.js';
import { eventually, PATIENCE_MS } from './eventually.js';
import { ANY_FAULT } from './http-faults.js';
import { REQUESTS_PER_SECOND, Traffic } from './traffic.js';

/** A busy machine makes a round longer, so that every fault still occurs. */
const LEAST_REQUESTS_PER_ROUND = 150;
const REFUSALS_PER_RESTART = 15;

/** HTTP requests through five services, one of which restarts in each round. */
export class Requests {
  chaos = new Chaos([...ANY_FAULT, 'client disconnect', 'restart', 'refused connection']);
  audit = new Audit();

  constructor({ rounds, roundMs }) {
    // Off the heap, with room for the longest that the rounds and the close can last.
    const longestMs = (rounds + 1) * (roundMs + 3 * PATIENCE_MS);
    this.effects = new Uint8Array(Math.ceil((longestMs / 1000) * REQUESTS_PER_SECOND));
    this.chain = new Chain(this.chaos, this.effects);
    this.traffic = new Traffic(this.chain, this.chaos, this.effects);
  }

  get calls() {
    return this.traffic.sent;
  }

  start() {
    return this.chain.start();
  }

  async round(ms) {
    const [, ...restartable] = this.chain.services;
    const service = restartable[this.chaos.occurred.restart % restartable.length];
    await this.underTraffic(() => this.restartWithin(ms, service));
    for (const { store } of this.chain.services) await store.clearExpired();
  }

  /** Closes every service while requests are under way. */
  close() {
    return this.underTraffic(async () => {
      await sleep(500);
      return Promise.all(this.chain.services.map((service) => service.close()));
    });
  }

  /** `work` gives the apps that it closed, which are audited once all has come to rest. */
  async underTraffic(work) {
    const closed = await this.traffic.during(work);
    const atRest = await eventually(() => this.traffic.open + this.chain.handling === 0);
    check(atRest, 'every request and every handler ends');
    for (const read of closed) this.audit.add(read());
  }

  async restartWithin(ms, service) {
    const { occurred } = this.chaos;
    const leastSent = this.traffic.sent + LEAST_REQUESTS_PER_ROUND;
    const whole = sleep(ms);
    await sleep(ms / 3);
    const enough = occurred['refused connection'] + REFUSALS_PER_RESTART;
    const closed = await service.close();
    await eventually(() => occurred['refused connection'] >= enough);
    await service.start();
    occurred.restart++;
    await whole;
    await eventually(() => this.traffic.sent >= leastSent);
    return [closed];
  }

  report() {
    this.chaos.report('Faults of HTTP');
    this.reportTraffic();
    this.audit.report();
  }

  reportTraffic() {
    const { byKind, wrongAnswers } = this.traffic;
    const kinds = Object.entries(byKind);
    for (const [kind, { succeeded }] of kinds)
      check(succeeded > 0, `some ${kind} requests succeed`);
    printTable(
      'Requests',
      ['Kind', 'Sent', 'Succeeded'],
      kinds.map(([kind, { sent, succeeded }]) => [kind, sent, succeeded]),
    );

    const once = this.effects.filter((count) => count === 1).length;
    const more = this.effects.filter((count) => count > 1).length;
    check(once > 0, 'POSTs take effect');
    check(more === 0, 'no POST takes effect twice');
    check(
      wrongAnswers === 0,
      'each success answers its own request, and each confirmed POST took effect',
    );
    printTable(
      'POSTs',
      ['Took effect once', 'More than once', 'Wrong answers'],
      [[once, more, wrongAnswers]],
    );
  }
}
