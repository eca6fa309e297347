// The budget at other rates, shares of failures and lengths of blip, with plain retry in brackets.
//
// Under steady traffic it takes about 40% of failures for an overload, and then gives up calls that plain
// retry would save. A dependency that counts as overloaded is sent only about 18 times `burst` of a backlog
// at once. Beyond its burst, a batch is lost if a success takes longer than the remaining backoffs and the
// 5 s of overtime.
import { check, printTable, times } from '../report.js';
import { compare, grid } from './compare.js';
import { simulate } from './run.js';
import { batchIntoBlip, outage, randomFailures, steadyThroughBlip } from './scenarios.js';
import { ours } from './subjects.js';

const RATES = [10, 100, 1000, 10_000];
const BLIPS_MS = [20, 50, 150, 250, 350, 500];
const RATE_HEADS = RATES.map((rate) => `${rate.toLocaleString('en')} calls/s`);
const BATCH_SIZES = [200, 1000, 10_000];
const HARDER = [
  { title: '1% fail after the blip', server: { failing: 1 } },
  { title: '20% fail after the blip', server: { failing: 20 } },
  { title: 'A success takes 200 ms', server: { answerMs: 200 } },
  { title: 'A success takes 500 ms', server: { answerMs: 500 } },
  { title: '`maxAttempts: 2, backoff: 100`', options: { maxAttempts: 2, backoff: 100 } },
];

async function outageCell(seconds, rate) {
  const { calls, requestTimes, load } = await simulate(outage(rate, seconds), ours, 1);
  const retries = requestTimes.length - calls.length;
  const floor = 220 + (5 * requestTimes.at(-1)) / 1000;
  check(retries <= floor, `at most ${floor} retries in an outage at ${rate} calls/s`);
  return `${times(load)}, ${retries} retries`;
}

export async function sweep() {
  const inMs = (ms) => `${ms} ms`;
  printTable(
    'Load in an outage',
    ['Down for', ...RATE_HEADS],
    await grid([30], RATES, (seconds) => `${seconds} s`, outageCell),
  );
  printTable(
    'Calls that succeed when requests fail at random (plain retry in brackets)',
    ['Failing', ...RATE_HEADS],
    await grid(
      [1, 10, 30, 35, 40, 50],
      RATES,
      (failing) => `${failing}%`,
      (failing, rate) => compare(randomFailures(failing, rate), 1),
    ),
  );
  printTable(
    'Calls begun in a blip that succeed, under steady traffic',
    ['Blip', ...RATE_HEADS],
    await grid(BLIPS_MS, RATES, inMs, (ms, rate) =>
      compare(steadyThroughBlip(rate, ms), 1000, ({ start }) => start < ms),
    ),
  );
  const batches = [
    [1000, 5],
    [1000, 50],
    [1000, 100],
    [10_000, 5],
  ];
  printTable(
    'Calls that succeed, of a batch sent at once into a blip (size, round trip)',
    ['Blip', ...batches.map(([size, trip]) => `${size.toLocaleString('en')}, ${inMs(trip)}`)],
    await grid(BLIPS_MS, batches, inMs, (ms, [size, trip]) =>
      compare(batchIntoBlip(size, ms, { roundTripMs: trip }), 5000),
    ),
  );
  printTable(
    'Calls that succeed, of a batch sent into a 50 ms blip under harder conditions',
    ['Condition', ...BATCH_SIZES.map((size) => `${size.toLocaleString('en')} calls`)],
    await grid(
      HARDER,
      BATCH_SIZES,
      ({ title }) => title,
      ({ server, options }, size) => compare({ ...batchIntoBlip(size, 50, server), options }, 5000),
    ),
  );
}
