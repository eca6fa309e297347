import { check, printTable } from '../report.js';
import { kilobytes, settledBytes } from './heap.js';
import { Requests } from './requests.js';
import { SharedLimit } from './shared-limit.js';
import { Writes } from './writes.js';

const LEAST_ROUNDS = 4;
const LONGEST_ROUND_MS = 30_000;
/** For what V8 learns as it runs, and for the sockets and records that happen to be alive. */
const HEAP_NOISE = 2 * 1024 * 1024;
const HEAP_PER_CALL = 10;
/** Until then V8 is still optimizing, and what it notes for that grows by a megabyte or two. */
const CALLS_TO_WARM_UP = 15_000;

/** Rounds of three workloads side by side. Each ends its round at rest, and then the heap is read. */
export class Soak {
  readings = [];

  constructor(durationMs, servers) {
    this.rounds = Math.max(LEAST_ROUNDS, Math.ceil(durationMs / LONGEST_ROUND_MS));
    this.roundMs = durationMs / this.rounds;
    this.workloads = [new Requests(this), new Writes(servers), new SharedLimit(servers)];
  }

  async run() {
    const { workloads } = this;
    for (const workload of workloads) await workload.start();
    for (let round = 0; round < this.rounds; round++) {
      await Promise.all(workloads.map((workload) => workload.round(this.roundMs)));
      const calls = workloads.reduce((sum, workload) => sum + workload.calls, 0);
      this.readings.push({ calls, bytes: await settledBytes() });
    }
  }

  close() {
    return Promise.all(this.workloads.map((workload) => workload.close()));
  }

  report() {
    for (const workload of this.workloads) workload.report();
    this.reportHeap();
  }

  /** The first quarter of the run warms up. */
  reportHeap() {
    const first = this.readings[Math.floor(this.rounds / LEAST_ROUNDS)];
    const last = this.readings.at(-1);
    const calls = last.calls - first.calls;
    const growth = last.bytes - first.bytes;
    const noise = first.calls < CALLS_TO_WARM_UP ? 2 * HEAP_NOISE : HEAP_NOISE;
    const bound = noise + HEAP_PER_CALL * calls;
    check(growth <= bound, 'the heap stays flat');
    printTable(
      'Heap after garbage collection',
      ['Calls', 'Heap'],
      this.readings.map(({ calls, bytes }) => [calls, kilobytes(bytes)]),
    );
    console.log(
      `\nGrowth over the last ${calls} calls: ${kilobytes(growth)}. The bound is ${kilobytes(bound)}: ` +
        `${kilobytes(noise)} and ${HEAP_PER_CALL} bytes a call, so a leak of ${Math.ceil(bound / calls)} bytes a call would fail.`,
    );
  }
}
