import { jest } from '@jest/globals';
import { RetryTestingModule } from 'nestjs-retryable/testing';
import {
  callee,
  hang,
  inTurn,
  reset,
  status,
  type Answer,
} from '../instrument/http-client/callee.js';
import { boot } from '../support/apps.js';
import { Stock } from './failover.js';

afterEach(() => jest.restoreAllMocks());

const from =
  (region: string): Answer =>
  (response) =>
    response.end(JSON.stringify(region));

async function start(primary: Answer) {
  const [eu, us] = [await callee(primary), await callee(from('us'))];
  process.env.STOCK_EU_URL = eu.url.slice(0, -1);
  process.env.STOCK_US_URL = us.url.slice(0, -1);
  const { app } = await boot({ imports: [RetryTestingModule], providers: [Stock] });
  return { eu, us, find: () => app.get(Stock).find('book') };
}

it('goes to the second region only when the first fails or hangs', async () => {
  const { find } = await start(inTurn(from('eu'), status(503), reset, hang, from('eu')));
  const regions: unknown[] = [];
  for (let call = 0; call < 5; call++) regions.push(await find());
  expect(regions).toEqual(['eu', 'us', 'us', 'us', 'eu']);
});

it('takes a 404 for an answer', async () => {
  const { us, find } = await start(status(404));
  await expect(find()).rejects.toThrow('No stock level');
  expect(us.received).toHaveLength(0);
});

it('stops asking a dead region, and returns once it is mended', async () => {
  let answer = status(503);
  const { eu, find } = await start((...args) => answer(...args));
  for (let call = 0; call < 30; call++) expect(await find()).toBe('us');
  expect(eu.received).toHaveLength(20);

  answer = from('eu');
  const realNow = performance.now.bind(performance);
  jest.spyOn(performance, 'now').mockImplementation(() => realNow() + 5000);
  expect([await find(), await find()]).toEqual(['eu', 'eu']);
});
