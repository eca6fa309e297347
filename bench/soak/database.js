import pg from 'pg';
import { joinTransaction } from '../../dist/esm/transaction/index.js';

export const ATTEMPT_TIMEOUT_MS = 1000;
const CHANCE_OF_EACH = 0.025;

const FAULTS = {
  'cut before': 'dropRequest',
  'cut after': 'dropReply',
  'late answer to': ATTEMPT_TIMEOUT_MS + 200,
};
const STEPS = ['a statement', 'a job', 'COMMIT'];
export const DATABASE_FAULTS = STEPS.flatMap((step) =>
  Object.keys(FAULTS).map((fault) => `${fault} ${step}`),
);

const ignore = () => {};

/** A lost connection is also an event, which would end the process if nothing listened. */
export function openPool(connectionString) {
  return new pg.Pool({ connectionString })
    .on('error', ignore)
    .on('connect', (client) => client.on('error', ignore));
}

/** PostgreSQL as the apps reach it: through a proxy that spoils some of their messages. */
export class Database {
  #tags = 0;

  constructor(proxy, chaos) {
    Object.assign(this, { proxy, chaos, pool: openPool(proxy.url) });
  }

  /** `send(tag)` puts the tag in its message, by which the proxy knows it. */
  exposed(step, send) {
    const tag = `tag-${this.#tags++}-`;
    const fault = this.chaos.draw(Object.keys(FAULTS), CHANCE_OF_EACH);
    if (fault === undefined) return send(tag);
    const test = (message) => {
      if (message.includes(tag)) this.chaos.occurred[`${fault} ${step}`]++;
      return message.includes(tag);
    };
    this.proxy.next({ test }, FAULTS[fault]);
    return send(tag);
  }

  query(client, text, values) {
    const step = text === 'COMMIT' ? text : 'a statement';
    return this.exposed(step, (tag) => client.query(`${text} /* ${tag} */`, values));
  }

  async transaction(isolation, work) {
    const client = await this.pool.connect();
    let broken = false;
    try {
      await this.query(client, `BEGIN ISOLATION LEVEL ${isolation}`);
      await joinTransaction(client, () => work(client));
      await this.query(client, 'COMMIT');
    } catch (error) {
      if (error.code === '40001') this.chaos.occurred.conflict++;
      await client.query('ROLLBACK').catch(() => (broken = true));
      throw error;
    } finally {
      client.release(broken);
    }
  }
}
