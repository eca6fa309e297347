import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { RetryPrometheusModule } from 'nestjs-retryable/prometheus';
import { Registry } from 'prom-client';
import { boot } from '../support/apps.js';
import { broken } from '../support/entry-points.js';

function promtool(args: string[], input?: string) {
  const { status, stdout, stderr, error } = spawnSync('promtool', args, {
    input,
    encoding: 'utf8',
  });
  if (error)
    throw new Error('Could not run promtool. Install it with: apt-get install prometheus', {
      cause: error,
    });
  return status === 0 ? 'accepted' : stdout + stderr;
}

async function scrape() {
  const registry = new Registry();
  const { retry } = await boot({ imports: [RetryPrometheusModule.forRoot({ registry })] });
  const options = { backoff: 0, circuitBreaker: true, bulkhead: { maxConcurrent: 1 } };
  for (const name of ['price', 'a"b\\c\nd\ud800', 'a"b\\c\nd\ud801', 'größe']) {
    await retry.execute(broken(), { ...options, name }).catch(() => {});
  }
  return registry.metrics();
}

const rules = readFileSync('docs/alerts.yml', 'utf8');
const queries = [
  ...readFileSync('docs/telemetry.md', 'utf8').matchAll(/```promql\n(.*?)```/gs),
].map(([, query]) => query);

it('accepts a scrape', async () => {
  expect(promtool(['check', 'metrics'], await scrape())).toBe('accepted');
});

it('accepts the alert rules, which fire when they should', () => {
  expect(promtool(['check', 'rules', 'docs/alerts.yml'])).toBe('accepted');
  expect(promtool(['test', 'rules', 'test/prometheus/alerts.test.yml'])).toBe('accepted');
});

it("accepts the manual's queries", () => {
  const directory = mkdtempSync(join(tmpdir(), 'retryable-rules-'));
  const file = join(directory, 'rules.json');
  const recorded = queries.map((expr, i) => ({ record: `query${i}`, expr }));
  writeFileSync(file, JSON.stringify({ groups: [{ name: 'queries', rules: recorded }] }));
  const verdict = promtool(['check', 'rules', file]);
  rmSync(directory, { recursive: true });
  expect(queries.length).toBeGreaterThanOrEqual(3);
  expect(verdict).toBe('accepted');
});

it('scrapes every metric that the rules and queries name', async () => {
  const scraped = (await scrape()).match(/^nestjs_retryable_\w+/gm);
  const named = [rules, ...queries].join().match(/nestjs_retryable_\w+/g)!;
  expect(scraped).toEqual(expect.arrayContaining(named));
});
