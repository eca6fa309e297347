import { setTimeout as sleep } from 'node:timers/promises';
import { library } from '../calls/app.js';
import { check, printTable } from '../report.js';
import { Chaos } from './chaos.js';
import { eventually } from './eventually.js';
import { Replica } from './replica.js';
import { mostInSpan } from './spans.js';

const REPLICAS = 3;
const LIMIT = 30;
const PER_MS = 500;
const SHARE = LIMIT / REPLICAS;
/** More than two spans can serve, so that some wait and some are refused. */
const CALLERS_OF_EACH = 2.5 * SHARE;
const LONGEST_REST_MS = 400;

const OUTAGES = ['Redis restarted', 'Redis frozen', 'one replica cut off'];

/** Three apps that ask for more than their one limit allows, while Redis comes and goes. */
export class SharedLimit {
  calls = 0;
  refused = 0;
  replicas = Array.from({ length: REPLICAS }, () => new Replica());
  chaos = new Chaos(OUTAGES);
  outages = 0;
  /** Stands for the data that Redis has now. Undefined during a restart. */
  log = 0;
  /** Of this round. */
  starts = [];
  most = { shared: 0, alone: 0, any: 0 };

  constructor({ redis }) {
    this.redis = redis;
  }

  async start() {
    const rateLimit = { limit: LIMIT, per: PER_MS, maxWait: PER_MS, shared: true };
    for (const replica of this.replicas) await replica.start(this.redis.url, rateLimit);
  }

  async round(ms) {
    const endsAt = performance.now() + ms;
    // No timer can run between the library's decision and the method, so the last tick came before both.
    const ticker = setInterval(() => (this.tickedAt = performance.now()), 1);
    this.tickedAt = performance.now();
    this.calling = true;
    const callers = this.replicas.flatMap((replica) =>
      Array.from({ length: CALLERS_OF_EACH }, () => this.keepCalling(replica)),
    );
    await this.share();
    do {
      await this.outage(OUTAGES[this.outages++ % OUTAGES.length]);
      await this.share();
    } while (performance.now() + ms / 3 < endsAt);
    this.calling = false;
    await Promise.all(callers);
    clearInterval(ticker);
    this.audit(this.starts.splice(0));
  }

  async keepCalling(replica) {
    while (this.calling) {
      const regime = this.regimeOf(replica);
      const { changes } = replica;
      this.calls++;
      try {
        await replica.call(() => {
          const times = { after: this.tickedAt, before: performance.now() };
          const steady = changes === replica.changes && regime.name === this.regimeOf(replica).name;
          this.starts.push({ ...times, ...(steady && regime) });
        });
      } catch (error) {
        if (!(error instanceof library.RateLimitedError)) throw error;
        this.refused++;
      }
      await sleep(this.chaos.random() * LONGEST_REST_MS);
    }
  }

  /**
   * Which count a call of this replica falls under now, and what that allows. A busy machine can make
   * Redis seem down at any time, so this goes by what the replica knows. A call that waits through a
   * change falls under none: for those spans the manual promises no bound.
   */
  regimeOf(replica) {
    const { state, replicas } = replica.sharing;
    if (state === 'disconnected') {
      const name = `replica ${this.replicas.indexOf(replica)}, one of ${replicas}`;
      return { kind: 'alone', name, allowed: Math.floor(LIMIT / replicas) };
    }
    return this.log === undefined
      ? {}
      : { kind: 'shared', name: `log ${this.log}`, allowed: LIMIT };
  }

  /** Waits for this many more starts of a kind. */
  async see(count, kind, target) {
    const from = this.starts.length;
    const seen = () => this.starts.slice(from).filter((start) => start.kind === kind).length;
    check(await eventually(() => seen() >= count), target);
  }

  async share() {
    const isSharing = ({ sharing }) =>
      sharing.state === 'connected' && sharing.replicas === REPLICAS;
    check(await eventually(() => this.replicas.every(isSharing)), 'all replicas share again');
    await this.see(3 * LIMIT, 'shared', 'calls start while Redis is up');
  }

  async outage(kind) {
    const { affected, end } = await this.begin(kind);
    this.chaos.occurred[kind]++;
    await this.see(2 * SHARE * affected, 'alone', `calls start with ${kind}`);
    await sleep(this.chaos.random() * PER_MS);
    await end();
  }

  async begin(kind) {
    if (kind === 'one replica cut off') {
      const { redis } = this.chaos.pick(this.replicas);
      redis.disconnect();
      return { affected: 1, end: () => redis.connect() };
    }
    if (kind === 'Redis frozen') {
      const [, pid] = /process_id:(\d+)/.exec(await this.replicas[0].redis.info('server'));
      process.kill(Number(pid), 'SIGSTOP');
      return { affected: REPLICAS, end: () => process.kill(Number(pid), 'SIGCONT') };
    }
    this.log = undefined;
    await this.redis.kill();
    const end = async () => {
      await this.redis.restart();
      this.log = this.outages;
    };
    return { affected: REPLICAS, end };
  }

  audit(starts) {
    const { most } = this;
    most.any = Math.max(most.any, mostInSpan(starts, PER_MS));
    const counted = starts.filter((start) => start.name);
    for (const name of new Set(counted.map((start) => start.name))) {
      const group = counted.filter((start) => start.name === name);
      const [{ kind, allowed }] = group;
      const count = mostInSpan(group, PER_MS);
      check(count <= allowed, `at most ${allowed} starts in a span, but ${name} has ${count}`);
      most[kind] = Math.max(most[kind], count);
    }
  }

  close() {
    return Promise.all(this.replicas.map((replica) => replica.close()));
  }

  report() {
    const { shared, alone, any } = this.most;
    this.chaos.report('Faults of Redis');
    check(this.refused > 0, 'the callers ask for more than the limit');
    printTable(
      `Most starts in ${PER_MS} ms, of ${this.calls} calls with ${this.refused} refused`,
      ['While', 'Most', 'Allowed'],
      [
        ['Redis is up, all replicas', shared, LIMIT],
        ['It is not, one replica', alone, SHARE],
        ['It fails or returns, or one replica is cut off', any, 'more than the limit'],
      ],
    );
  }
}
