// An app in plain Node: `redis-process.cjs <esm|commonjs> <before|after> <url>`. It loads its drivers
// before or after it starts, and prints how many attempts a call that writes through each one makes.
const [format, loadsDrivers, url] = process.argv.slice(2);
const load = async (name) => (format === 'esm' ? import(name) : require(name));
const loadDrivers = () => Promise.all(['ioredis', 'redis', 'bullmq'].map(load));

async function main() {
  const { NestFactory } = await import('@nestjs/core');
  const { RetryModule, RetryService } = await load('nestjs-retryable');
  if (loadsDrivers === 'before') await loadDrivers();
  const root = RetryModule.forRoot({ defaults: { backoff: 1, retryOn: () => true } });
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const loadedAtStart = Object.keys(require.cache).some((path) =>
    /node_modules.(?:ioredis|@redis|bullmq)/.test(path),
  );

  const [{ Redis }, { createClient }, { Queue }] = await loadDrivers();
  const [ioredis, nodeRedis] = [new Redis(url), await createClient({ url }).connect()];
  const queue = new Queue('mail', { connection: ioredis });
  const works = {
    read: () => ioredis.get('n'),
    ioredis: () => ioredis.incr('n'),
    nodeRedis: () => nodeRedis.incr('n'),
    bullmq: () => queue.add('mail', {}),
  };
  const attempts = {};
  for (const [name, work] of Object.entries(works)) {
    const method = async () => {
      await work();
      attempts[name] = (attempts[name] ?? 0) + 1;
      throw new Error('Unavailable');
    };
    await app
      .get(RetryService)
      .execute(method)
      .catch(() => {});
  }
  console.log(JSON.stringify({ loadedAtStart, attempts }));
  await queue.close();
  await Promise.all([ioredis.quit(), nodeRedis.close(), app.close()]);
}

void main();
