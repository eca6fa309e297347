import type { RetryOptions } from 'nestjs-retryable';
import { SEARCHES_PER_SECOND } from '../search/search-api.controller.js';
import { SearchApiModule } from '../search/search-api.module.js';
import { SearchClient } from '../search/search.client.js';
import { StorefrontModule } from '../search/storefront.module.js';
import { steadily } from '../stage/load.js';
import type { Report } from '../stage/report.js';
import { startService, stop } from '../stage/service.js';

const SECONDS = 4;
const PER_SECOND = 2 * SEARCHES_PER_SECOND;
const CALLS = SECONDS * PER_SECOND;

export async function overload(report: Report): Promise<void> {
  report.scene('A server at twice its capacity, with and without the adaptive bulkhead');
  let ended = 0;

  async function successesWith(defaults: RetryOptions): Promise<number> {
    const server = await startService('search', SearchApiModule);
    const storefront = await startService('storefront', StorefrontModule.with(defaults));
    const client = storefront.app.get(SearchClient);
    const successes = await steadily(CALLS, PER_SECOND, () =>
      client.search(server.url).finally(() => ended++),
    );
    await stop(storefront, server);
    return successes;
  }

  const [without, adaptive] = await report.during(
    'Running both side by side, each with a server of its own',
    Promise.all([successesWith({}), successesWith({ bulkhead: 'adaptive' })]),
    () => `${ended} of ${2 * CALLS} calls have ended`,
  );

  const capacity = SECONDS * SEARCHES_PER_SECOND;
  report.bars(`Of ${CALLS} calls in ${SECONDS} s`, [
    ['the server could answer', capacity],
    ['succeeded without a bulkhead', without],
    ["succeeded with bulkhead: 'adaptive'", adaptive],
  ]);
  report.check('Without it, most work is for callers that have given up', without < capacity / 3);
  report.check('With it, most work is for calls that succeed', adaptive > capacity / 2);
}
