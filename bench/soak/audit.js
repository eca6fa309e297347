import { check, printTable } from '../report.js';

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Holds the metrics of closed apps against counts that were kept without the library. */
export class Audit {
  #totals = {};
  #stops = {};

  add({ snapshot, counts }) {
    for (const [name, own] of counts) {
      const metrics = snapshot.methods[name];
      const totals = (this.#totals[name] ??= {});
      for (const [key, count] of Object.entries(own)) {
        check(metrics[key] === count, `${name} reports ${metrics[key]} ${key}, and made ${count}`);
        totals[key] = (totals[key] ?? 0) + count;
      }
      totals.retries = (totals.retries ?? 0) + metrics.retries;
      check(metrics.inFlight === 0, `${name} has nothing in flight`);
      check(
        sum(Object.values(metrics.stopped)) === own.failures + own.fallbacks,
        `${name} gives one reason for each call that did not succeed`,
      );
      for (const [reason, count] of Object.entries(metrics.stopped)) {
        this.#stops[reason] = (this.#stops[reason] ?? 0) + count;
      }
    }
    for (const [name, { budget, bulkhead }] of Object.entries(snapshot.dependencies)) {
      check(
        !(budget?.waiting || bulkhead?.running || bulkhead?.waiting),
        `${name} holds no slot and no waiter`,
      );
    }
  }

  report() {
    const totals = Object.entries(this.#totals).sort(([a], [b]) => a.localeCompare(b));
    check(sum(totals.map(([, { retries }]) => retries)) > 0, 'calls were retried');
    printTable(
      'Calls',
      ['Method', ...Object.keys(totals[0][1])],
      totals.map(([name, counts]) => [name, ...Object.values(counts)]),
    );
    printTable('Why calls stopped', Object.keys(this.#stops), [Object.values(this.#stops)]);
  }
}
