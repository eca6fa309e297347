import { AsyncResource } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import fc from 'fast-check';
import pg from 'pg';
import { callee } from '../instrument/http-client/callee.js';
import { boot, closeAfterTest } from '../support/apps.js';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { startPostgres } from '../support/postgres-server.js';
import { limiters, type Limit } from './limiters.js';

Logger.overrideLogger(false);

/** What a step meets on each of its first runs. It succeeds after that. */
type Fault = 'refused' | 'lostBefore' | 'lostAfter' | 'failedAfter' | 'slow';
type Step =
  | { type: 'get' | 'post' | 'select' | 'insert'; faults: Fault[] }
  | { type: 'limited' | 'borrowed'; faults: Fault[] }
  | { type: 'call'; timeout: boolean; steps: Step[] }
  | { type: 'transaction'; faults: Fault[]; steps: Step[] }
  | { type: 'together'; steps: Step[] };

const faults = fc.array(
  fc.constantFrom<Fault>('refused', 'refused', 'lostBefore', 'lostAfter', 'failedAfter', 'slow'),
  { maxLength: 2 },
);
const { step } = fc.letrec<{ step: Step; steps: Step[] }>((tie) => ({
  steps: fc.array(tie('step'), { minLength: 1, maxLength: 3 }),
  step: fc.oneof(
    { maxDepth: 3, depthSize: 'large' },
    fc.record({
      type: fc.constantFrom('get', 'post', 'select', 'insert', 'limited', 'borrowed'),
      faults,
    }),
    fc.record({ type: fc.constant('call'), timeout: fc.boolean(), steps: tie('steps') }),
    fc.record({ type: fc.constant('transaction'), faults, steps: tie('steps') }),
    fc.record({ type: fc.constant('together'), steps: tie('steps') }),
  ),
}));

/** A task that is still in a limiter's queue when its attempt ends cannot be traced, unless it is bound. */
const borrows = (step: Step): boolean =>
  step.type === 'borrowed' || ('steps' in step && step.steps.some(borrows));

const SLOW_MS = 60;
const TIMEOUT_MS = 30;
const CALLERS = 4;

it('random trees of calls, transactions, limiters and faults never apply one effect twice', async () => {
  const server = await startPostgres();
  const proxy = await startFaultyProxy(server);
  const admin = new pg.Client(server.url);
  const pool = new pg.Pool({ connectionString: proxy.url, max: 40 }).on('error', () => {});
  pool.on('connect', (client) => client.on('error', () => {}));
  closeAfterTest({
    async close() {
      await Promise.all([admin.end(), pool.end()]);
      await proxy.close();
      await server.stop();
    },
  });
  await admin.connect();
  await admin.query('CREATE TABLE effects (id text)');

  const posted: string[] = [];
  const { url } = await callee(async (response, { method, url, headers }) => {
    const { fault } = headers;
    if (method === 'POST' && fault !== 'refused' && fault !== 'lostBefore') posted.push(url);
    if (fault === 'slow') await sleep(SLOW_MS);
    if (fault === 'lostBefore' || fault === 'lostAfter') response.socket!.destroy();
    else response.writeHead(fault === 'refused' ? 429 : fault === 'failedAfter' ? 500 : 200).end();
  });
  const { retry, metrics } = await boot({}, { defaults: { budget: false } });

  const runs = new Map<string, number>();
  const running = new Set<Promise<unknown>>();
  const faultOf = (id: string, planned: Fault[]) => {
    runs.set(id, (runs.get(id) ?? 0) + 1);
    return planned[runs.get(id)! - 1];
  };

  async function send(method: string, id: string, fault?: Fault) {
    const response = await fetch(url + id, { method, headers: { fault: fault ?? '' } });
    if (!response.ok) throw Object.assign(new Error('Failed'), { status: response.status });
  }

  async function query(db: pg.Pool | pg.PoolClient, sql: string, id: string, fault?: Fault) {
    const mark = `${id}#${runs.get(id)}#`;
    if (fault === 'lostBefore') proxy.next(new RegExp(mark), 'dropRequest');
    if (fault === 'lostAfter') proxy.next(new RegExp(mark), 'dropReply');
    if (fault === 'slow') proxy.next(new RegExp(mark), SLOW_MS);
    const refused = fault === 'refused' && sql !== 'COMMIT';
    await db.query(`${sql}${refused ? ' WHERE conflict()' : ''} -- ${mark}`);
    if (fault === 'failedAfter') throw new Error('Failed');
  }
  await admin.query(`CREATE FUNCTION conflict() RETURNS bool LANGUAGE plpgsql
    AS $$ BEGIN RAISE serialization_failure; END $$`);

  interface Place {
    caller: string;
    path: string;
    /** One for the tasks that are bound, and one for the method that borrows. */
    limits: Limit[];
    db: pg.Pool | pg.PoolClient;
  }

  function run(step: Step, place: Place): Promise<unknown> {
    const work = perform(step, place);
    running.add(work);
    return work;
  }

  const within = (place: Place, at: number) => ({ ...place, path: `${place.path}-${at}` });
  async function inTurn(steps: Step[], place: Place) {
    for (const [at, each] of steps.entries()) await run(each, within(place, at));
  }

  async function perform(step: Step, place: Place): Promise<unknown> {
    const { caller, path, limits, db } = place;
    const id = `${caller}-${path}`;
    const fault = 'faults' in step ? faultOf(id, step.faults) : undefined;
    switch (step.type) {
      case 'get':
      case 'post':
        return send(step.type.toUpperCase(), id, fault);
      case 'limited':
        return limits[0](AsyncResource.bind(() => send('POST', id, fault)));
      case 'borrowed': {
        const post = () => limits[1](() => send('POST', id, faultOf(`${id} post`, step.faults)));
        return retry.execute(post, { name: `${caller.split('-')[0]}-client`, backoff: 1 });
      }
      case 'select':
        return query(db, 'SELECT 1', id, fault);
      case 'insert':
        return query(db, `INSERT INTO effects SELECT '${id}'`, id, fault);
      case 'together': {
        // A branch that outlives a transaction would use a connection that has gone back to the pool.
        const branches = step.steps.map((each, at) => run(each, within(place, at)));
        if (db !== pool || borrows(step)) await Promise.allSettled(branches);
        return Promise.all(branches);
      }
      case 'call': {
        const attemptTimeout =
          step.timeout && db === pool && !borrows(step) ? TIMEOUT_MS : undefined;
        const name = `${caller.split('-')[0]}-${path}`;
        return retry.execute(() => inTurn(step.steps, place), { name, backoff: 1, attemptTimeout });
      }
      case 'transaction': {
        if (db !== pool) return inTurn(step.steps, place);
        const client = await pool.connect();
        try {
          await client.query('BEGIN');
          await inTurn(step.steps, { ...place, db: client });
          await query(client, 'COMMIT', id, fault);
        } catch (error) {
          await client.query('ROLLBACK').catch(() => {});
          throw error;
        } finally {
          client.release();
        }
      }
    }
  }

  let round = 0;
  let effects = 0;
  const trees = fc.array(step, { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(
    trees,
    fc.constantFrom(...Object.keys(limiters)),
    async (steps, name) => {
      const [limits, prefix] = [[2, 2].map(limiters[name]), `r${round++}`];
      for (let at = 0; at < CALLERS; at++) {
        const place = { caller: `${prefix}-${at}`, path: 'p', limits, db: pool };
        run({ type: 'call', timeout: false, steps }, place).catch(() => {});
      }
      // Calls of the same methods that succeed with nothing to write.
      for (const name of new Set(
        Object.keys(metrics.snapshot().methods).filter((each) => each.startsWith(`${prefix}-p`)),
      )) {
        for (const ms of [5, 10, 20, 40]) running.add(retry.execute(() => sleep(ms), { name }));
      }
      for (const work of running) await work.catch(() => {}).then(() => running.delete(work));
      proxy.clear();
      const { rows } = await admin.query('DELETE FROM effects RETURNING id');
      const applied = [...posted.splice(0), ...rows.map(({ id }) => id)];
      effects += applied.length;
      expect(applied.filter((id, at) => applied.indexOf(id) !== at)).toEqual([]);
    },
  );
  await fc.assert(property, {
    seed: Number(process.env.SEED ?? 12),
    numRuns: Number(process.env.RUNS ?? 150),
    endOnFailure: true,
  });

  const all = Object.values(metrics.snapshot().methods);
  expect(effects).toBeGreaterThan(200);
  expect(
    all.reduce((sum, { successesAfterRetry }) => sum + successesAfterRetry, 0),
  ).toBeGreaterThan(20);
}, 300_000);
