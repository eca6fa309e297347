import { setTimeout as sleep } from 'node:timers/promises';
import { check, printTable } from '../report.js';
import { Audit } from './audit.js';
import { Chain } from './chain.js';
import { Chaos } from './chaos.js';
import { kilobytes, settledBytes } from './heap.js';
import { REQUESTS_PER_SECOND, Traffic } from './traffic.js';

const SEED = 1;
const LEAST_ROUNDS = 4;
const LONGEST_ROUND_MS = 30_000;
/** A busy machine makes a round longer, so that every fault still occurs. */
const LEAST_REQUESTS_PER_ROUND = 150;
const REFUSALS_PER_RESTART = 15;
const PATIENCE_MS = 20_000;
/** For what V8 learns as it runs, and for the sockets and records that happen to be alive. */
const HEAP_NOISE = 2 * 1024 * 1024;
const HEAP_PER_REQUEST = 50;

async function eventually(holds) {
  const givesUpAt = performance.now() + PATIENCE_MS;
  while (!holds() && performance.now() < givesUpAt) await sleep(20);
  return holds();
}

/** Rounds of traffic. In each a service restarts, and after each the heap is read at rest. */
export class Soak {
  chaos = new Chaos(SEED);
  audit = new Audit();
  readings = [];

  constructor(durationMs) {
    this.rounds = Math.max(LEAST_ROUNDS, Math.ceil(durationMs / LONGEST_ROUND_MS));
    this.roundMs = durationMs / this.rounds;
    // Off the heap, with room for the longest that the rounds and the close can last.
    const longestMs = durationMs + (this.rounds + 1) * 3 * PATIENCE_MS;
    this.effects = new Uint8Array(Math.ceil((longestMs / 1000) * REQUESTS_PER_SECOND));
    this.chain = new Chain(this.chaos, this.effects);
    this.traffic = new Traffic(this.chain, this.chaos, this.effects);
  }

  async run() {
    const [, ...restartable] = this.chain.services;
    await this.chain.start();
    for (let round = 0; round < this.rounds; round++) {
      await this.underTraffic(() => this.round(restartable[round % restartable.length]));
      for (const { store } of this.chain.services) await store.clearExpired();
      this.readings.push({ requests: this.traffic.sent, bytes: await settledBytes() });
    }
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

  async round(service) {
    const { occurred } = this.chaos;
    const leastSent = this.traffic.sent + LEAST_REQUESTS_PER_ROUND;
    const whole = sleep(this.roundMs);
    await sleep(this.roundMs / 3);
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
    this.reportTraffic();
    this.audit.report();
    this.reportHeap();
  }

  reportTraffic() {
    const { occurred } = this.chaos;
    const { byKind, wrongAnswers } = this.traffic;
    for (const [kind, count] of Object.entries(occurred))
      check(count > 0, `the fault '${kind}' occurs`);
    printTable(`Faults (seed ${SEED})`, Object.keys(occurred), [Object.values(occurred)]);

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

  /** The first quarter of the run warms up. */
  reportHeap() {
    const first = this.readings[Math.floor(this.rounds / LEAST_ROUNDS)];
    const last = this.readings.at(-1);
    const requests = last.requests - first.requests;
    const growth = last.bytes - first.bytes;
    const bound = HEAP_NOISE + HEAP_PER_REQUEST * requests;
    check(growth <= bound, 'the heap stays flat');
    printTable(
      'Heap after garbage collection',
      ['Requests', 'Heap'],
      this.readings.map(({ requests, bytes }) => [requests, kilobytes(bytes)]),
    );
    console.log(
      `\nGrowth over the last ${requests} requests: ${kilobytes(growth)}. The bound is ${kilobytes(bound)}: ` +
        `${kilobytes(HEAP_NOISE)} and ${HEAP_PER_REQUEST} bytes a request, so a leak of ${Math.ceil(bound / requests)} bytes a request would fail.`,
    );
  }
}
