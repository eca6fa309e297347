import { down, hanging, startChain, type Hop } from './chain.js';

const times = <T>(count: number, make: () => T) => Array.from({ length: count }, make);
const flags = (arrivals: { flagged: boolean }[]) => arrivals.map(({ flagged }) => flagged);

describe('the flag', () => {
  it('keeps 100 requests through five services at 300', async () => {
    const { call, counts } = await startChain([{}, {}, {}, {}], down);

    const answers = await Promise.all(times(100, call));

    expect(counts()).toEqual([100, 100, 100, 100, 300]);
    expect(answers).toEqual(
      times(100, () => expect.objectContaining({ status: 502, flagged: true })),
    );
  });

  it('keeps them at 500 when a hop drops its connections, and the flag with them', async () => {
    const { call, counts } = await startChain([{}, {}, { drops: true }, {}], down);

    await Promise.all(times(100, call));

    expect(counts()).toEqual([100, 100, 300, 300, 500]);
  });

  it('goes up through a service that retries nothing', async () => {
    const { call, counts } = await startChain([{}, { retry: false }, {}], down);

    expect(await call()).toMatchObject({ flagged: true });
    expect(counts()).toEqual([1, 1, 1, 3]);
  });

  it('goes down beneath a retry, and holds each service to one attempt', async () => {
    const { call, arrivals } = await startChain([{}, { retry: false }, { retry: false }], down);

    await call();

    expect(arrivals.slice(1).map(flags)).toEqual(times(3, () => [false, true, true]));
  });

  it('is not raised by a service that was held to one attempt', async () => {
    const { call, arrivals } = await startChain([{}, {}], down);

    expect(await call({ 'retry-not-allowed': 'true' })).toMatchObject({ flagged: false });
    expect(arrivals.map(flags)).toEqual([[true], [true], [true]]);
  });

  it('is not on the answer of a chain that recovers', async () => {
    let requests = 0;
    const { call } = await startChain([{}, {}], (_, response) => {
      response.writeHead(++requests < 3 ? 500 : 200).end('done');
    });

    expect(await call()).toEqual({ status: 200, flagged: false, body: 'done' });
  });

  it.each<[string, Hop[], number[]]>([
    ['here', [{}, { retry: { retryAt: 'here' } }, {}], [1, 1, 3, 3]],
    ['everyLevel', times(3, () => ({ retry: { retryAt: 'everyLevel' } })), [1, 3, 9, 27]],
  ])("follows retryAt: '%s'", async (_, hops, expected) => {
    const { call, counts } = await startChain(hops, down);

    await call();

    expect(counts()).toEqual(expected);
  });

  it('costs a caller that ignores it only its own repeats', async () => {
    const { call, counts } = await startChain([{}, {}], down);

    for (let attempt = 0; attempt < 3; attempt++) await call();

    expect(counts()).toEqual([3, 3, 9]);
  });
});

describe('the deadline', () => {
  const up = (_, response) => void response.end();

  it('shrinks by the margin at each hop', async () => {
    const edge = { options: { propagation: { deadline: '100h' } } };
    const halving = { options: { propagation: { margin: '50%' } } };
    const { call, arrivals } = await startChain([edge, { retry: false }, halving], up);

    await call();

    const [top, second, third, last] = arrivals.map(([{ deadlineMs }]) => deadlineMs!);
    expect(top).toBeUndefined();
    expect(second).toBeLessThanOrEqual(360_000_000 - 100);
    expect(third).toBeLessThanOrEqual(second - 100);
    expect(last).toBeLessThanOrEqual(third / 2);
    expect(Math.round(last / 3_600_000)).toBe(50);
  });

  it('ends a chain whose last service hangs, with no retry', async () => {
    const { call, counts } = await startChain([{ retry: { backoff: 100 } }, {}], hanging);

    const { status } = await call({ 'retry-deadline-ms': '200' });

    // 502 is the relay's word for the 504 that it got.
    expect([502, 504]).toContain(status);
    expect(Math.max(...counts())).toBe(1);
  });

  it('starts no attempt when no time is left', async () => {
    const { call, counts } = await startChain([{}], up);

    expect(await call({ 'retry-deadline-ms': '0' })).toMatchObject({ status: 504 });
    expect(counts()).toEqual([1, 0]);
  });

  it("does not let a caller force a fallback, though the service's own deadline runs it", async () => {
    const retry = { fallback: () => 'stale' };
    const open = await startChain([{ retry }], hanging);
    const edge = await startChain([{ retry, options: { propagation: { deadline: 30 } } }], hanging);

    expect(await open.call({ 'retry-deadline-ms': '30' })).toMatchObject({ status: 504 });
    expect(await edge.call()).toMatchObject({ status: 200, body: 'stale' });
  });
});
