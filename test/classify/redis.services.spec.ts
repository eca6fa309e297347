import { createRequire } from 'node:module';
import { freePort } from '../support/free-port.js';
import { startRedis } from '../support/redis-server.js';
import type { TestServer } from '../support/server-process.js';
import { eventually } from '../deferred/queue-app.js';
import { closeAll, closeLater } from './loopback.js';
import { outcomeOf, PERMANENT, RETRIED } from './outcome.js';

const require = createRequire(import.meta.url);
const { Cluster, Redis } = require('ioredis');
const { createClient } = require('redis');

const host = '127.0.0.1';
let server: TestServer;

afterEach(async () => {
  await closeAll();
  await server.stop();
});

function viaIoredis() {
  const redis = new Redis(server.url).on('error', () => {});
  closeLater(() => redis.disconnect());
  return redis;
}

async function viaNodeRedis(options: object = {}) {
  const client = createClient({ url: server.url, ...options }).on('error', () => {});
  closeLater(() => client.isOpen && client.destroy());
  return client.connect();
}

describe('ioredis Cluster', () => {
  function connect(options: object) {
    const cluster = new Cluster([{ host, port: server.port }], options).on('error', () => {});
    closeLater(() => cluster.disconnect());
    return cluster;
  }

  beforeEach(async () => {
    const bus = String(await freePort());
    const settings = ['--cluster-port', bus, '--cluster-announce-ip', host];
    server = await startRedis({ args: ['--cluster-enabled', 'yes', ...settings] });
  });

  it('takes CLUSTERDOWN as transient once the client has given up on it', async () => {
    const admin = viaIoredis();
    await admin.cluster('addslotsrange', 0, 16383);
    await eventually(async () => expect(await admin.cluster('info')).toContain('state:ok'));
    const cluster = connect({ maxRedirections: 2, retryDelayOnClusterDown: 1 });
    await cluster.get('key');
    await admin.cluster('delslots', 0);
    await eventually(async () => expect(await admin.cluster('info')).toContain('state:fail'));
    const outcome = await outcomeOf(() => cluster.get('key'));
    expect(outcome.error.message).toContain('CLUSTERDOWN');
    expect(outcome).toMatchObject(RETRIED);
  });

  it.each([{ enableOfflineQueue: false }, { clusterRetryStrategy: () => null }])(
    'takes a cluster that cannot be reached as transient under %o',
    async (options) => {
      await server.kill();
      expect(await outcomeOf(() => connect(options).get('key'))).toMatchObject(RETRIED);
    },
  );
});

describe('one server', () => {
  beforeEach(async () => {
    server = await startRedis();
  });

  it.each([[['NOSUCH']], [['GET']], [['INCRBY', 'key', 'x']]])('runs %j once', async (command) => {
    const [ioredis, nodeRedis] = [viaIoredis(), await viaNodeRedis()];
    expect(await outcomeOf(() => ioredis.call(...command))).toMatchObject(PERMANENT);
    expect(await outcomeOf(() => nodeRedis.sendCommand(command))).toMatchObject(PERMANENT);
  });

  it("takes node-redis's lost connection, and the commands after it, as transient", async () => {
    const client = await viaNodeRedis({ disableOfflineQueue: true });
    const lost = await outcomeOf(() => Promise.all([client.blPop('key', 0), server.kill()]), {
      maxAttempts: 1,
    });
    expect(lost.transient).toBe(true);
    expect(await outcomeOf(() => client.get('key'))).toMatchObject(RETRIED);
  });

  it("takes node-redis's timeout as transient, and its abort as final", async () => {
    const client = await viaNodeRedis();
    await server.kill();
    await eventually(() => expect(client.isReady).toBe(false));
    const get = (options: object) => outcomeOf(() => client.withCommandOptions(options).get('key'));
    expect(await get({ timeout: 5 })).toMatchObject(RETRIED);
    expect(await get({ abortSignal: AbortSignal.abort() })).toMatchObject(PERMANENT);
  });
});
