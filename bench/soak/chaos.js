import { createHash } from 'node:crypto';
import { check, printTable } from '../report.js';

const SEED = 1;

/** Draws one workload's faults from a seed, and counts them. */
export class Chaos {
  #draws = 0;

  constructor(kinds) {
    this.occurred = Object.fromEntries(kinds.map((kind) => [kind, 0]));
  }

  random() {
    return (
      createHash('sha256').update(`${SEED} ${this.#draws++}`).digest().readUInt32BE() / 2 ** 32
    );
  }

  pick(choices) {
    return choices[Math.floor(this.random() * choices.length)];
  }

  /** One of `kinds`, or more often none. */
  draw(kinds, chanceOfEach) {
    return kinds[Math.floor(this.random() / chanceOfEach)];
  }

  report(title) {
    const faults = Object.entries(this.occurred);
    for (const [kind, count] of faults) check(count > 0, `the fault '${kind}' occurs`);
    printTable(`${title} (seed ${SEED})`, ['Fault', 'Times'], faults);
  }
}
