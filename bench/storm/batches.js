// Batches that are sent at once, and a sound host beside dead ones. A batch may lose one point more than
// plain retry, which is in brackets.
//
// Calls that begin while others end are no batch, and nor are batches that follow each other within a
// backoff: both are held as steady traffic is. Each host has an allowance, which costs load when all fail
// together. With more than 31 dead hosts, a sound one may have to share its allowance with them.
import { check, printTable, times, whole } from '../report.js';
import { besidePlain, compare, grid, shares } from './compare.js';
import { simulate } from './run.js';
import {
  batchIntoBlip,
  batchIntoQueue,
  besideDeadHosts,
  isForSoundHost,
  namedAs,
  outage,
  overload,
} from './scenarios.js';
import { ours, plain } from './subjects.js';

const SIZES = [200, 1000, 10_000, 100_000];
/** For each figure, so that chance moves it by well under a point. */
const LEAST_CALLS = 20_000;

const failingAtRandom = (size, failing, server) => batchIntoBlip(size, 0, { failing, ...server });
const withTraffic = (scenario, ...traffic) => ({ ...scenario, traffic });

const CONDITIONS = [
  ...[1, 10, 30, 50].map((failing) => [
    `${failing}% fail`,
    (size) => failingAtRandom(size, failing),
  ]),
  ['A 150 ms blip, then 20% fail', (size) => batchIntoBlip(size, 150, { failing: 20 })],
  ['A 150 ms blip, then 50% fail', (size) => batchIntoBlip(size, 150, { failing: 50 })],
  ['50% fail, and a success takes 500 ms', (size) => failingAtRandom(size, 50, { answerMs: 500 })],
  [
    'A blip, 20% fail, a success takes 500 ms',
    (size) => batchIntoBlip(size, 150, { failing: 20, answerMs: 500 }),
  ],
  ['50% fail, at a server with a queue', (size) => batchIntoQueue(size, 50)],
  [
    '50% fail, beside 100 calls/s',
    (atOnce) =>
      withTraffic(
        failingAtRandom(atOnce, 50),
        { perSecond: 100, seconds: 1 },
        { atOnce, perSecond: 100, seconds: 1 },
      ),
  ],
];

/** Ten batches of 2,000, of which 50% fail. */
const repeated = (everyMs) =>
  withTraffic(
    failingAtRandom(0, 50),
    ...Array(10).fill({ atOnce: 2000, perSecond: 0, seconds: everyMs / 1000 }),
  );

async function withinAPoint(title, ...measured) {
  const [share, ofPlain] = await shares(...measured);
  check(share >= ofPlain - 1, `${title}: within one point of plain retry`);
  return besidePlain([share, ofPlain]);
}

const loadOf = async (scenario, subject) => times((await simulate(scenario, subject, 1)).load);
const ofSoundHost = (_, call) => isForSoundHost(call);

export async function batches() {
  printTable(
    'Calls that succeed, of a batch sent at once (plain retry in brackets)',
    ['Condition', ...SIZES.map((size) => `${whole(size)} calls`)],
    await grid(
      CONDITIONS,
      SIZES,
      ([title]) => title,
      ([title, scenario], size) =>
        withinAPoint(`${whole(size)}, ${title}`, scenario(size), LEAST_CALLS),
    ),
  );

  const steady = [{ perSecond: 2000, seconds: 25 }];
  printTable(
    'Calls to a sound host that succeed, when four in five go to dead ones',
    ['Dead hosts', '10% fail', '30% fail'],
    await grid([1, 10, 100], [10, 30], whole, (hosts, failing) => {
      const measured = [besideDeadHosts(steady, failing, hosts), 1, ofSoundHost];
      return hosts === 1 ? withinAPoint('Beside a dead host', ...measured) : compare(...measured);
    }),
  );

  const hostCounts = [1, 3, 10, 100];
  printTable(
    'Load when all hosts fail together',
    ['Scenario', ...hostCounts.map((hosts) => (hosts === 1 ? '1 host' : `${hosts} hosts`))],
    await grid(
      [outage(1000, 30), overload(1500, 30, 1000)],
      hostCounts,
      ({ title }) => title,
      (scenario, hosts) => loadOf(namedAs(hosts, scenario), ours),
    ),
  );

  const spread = withTraffic(failingAtRandom(0, 50), { perSecond: 200_000, seconds: 0.1 });
  const shed = withTraffic(overload(0, 0, 1000), { atOnce: 10_000 });
  printTable(
    'At the edge of what is a batch',
    ['Traffic', 'Result'],
    [
      ['2,000 calls every second, 50% fail', await compare(repeated(1000), 1)],
      ['2,000 calls every 100 ms, 50% fail', await compare(repeated(100), 1)],
      ['20,000 calls spread over 100 ms, 50% fail', await compare(spread, 1)],
      [
        'Load of 10,000 at once on a capacity of 1,000 a second',
        `${await loadOf(shed, ours)} (${await loadOf(shed, plain)})`,
      ],
    ],
  );
}
