// A scenario is its `traffic`, a list of phases, and a `server`: a factory of functions that take
// the milliseconds since the run began, and the number of the call, and say how to answer one request.

const ROUND_TRIP_MS = 5;

const answer = (ok, afterMs = ROUND_TRIP_MS) => ({ ok, afterMs });

export const outage = (perSecond, seconds) => ({
  title: `Down ${seconds} s, ${perSecond.toLocaleString('en')} calls/s`,
  traffic: [{ perSecond, seconds }],
  server: () => () => answer(false),
});

export const randomFailures = (percent, perSecond, calls = 30_000) => ({
  title: `${percent}% of requests fail at random`,
  traffic: [{ perSecond, seconds: calls / perSecond }],
  server: () => () => answer(Math.random() * 100 >= percent),
});

/** `answerMs` is the time that a success takes, and `failing` the percentage that fail after the blip. */
export const batchIntoBlip = (atOnce, blipMs, { roundTripMs, answerMs, failing = 0 } = {}) => ({
  title: `${atOnce.toLocaleString('en')} calls at once into a ${blipMs} ms blip`,
  traffic: [{ atOnce }],
  server: () => (time) => {
    const ok = time >= blipMs && (failing === 0 || Math.random() * 100 >= failing);
    return answer(ok, (ok ? answerMs : undefined) ?? roundTripMs);
  },
});

/** One queue, worked through at 2,000 requests a second, so retries come after all first attempts. */
export const batchIntoQueue = (atOnce, failing) => ({
  traffic: [{ atOnce }],
  server() {
    let idleAt = 0;
    return (time) => {
      idleAt = Math.max(idleAt, time) + 0.5;
      return answer(Math.random() * 100 >= failing, idleAt - time);
    };
  },
});

export const isForSoundHost = (call) => call % 5 === 0;

/** A fifth of the calls go to a sound host, and the rest to `deadHosts` others. */
export const besideDeadHosts = (traffic, failing, deadHosts) => ({
  traffic,
  server: () => (_time, call) =>
    isForSoundHost(call)
      ? { ...answer(Math.random() * 100 >= failing), url: 'http://sound' }
      : { ...answer(false), url: `http://dead-${Math.floor(call / 5) % deadHosts}` },
});

/** The same server under several names. */
export const namedAs = (hosts, scenario) => ({
  ...scenario,
  server() {
    const decide = scenario.server();
    return (time, call) => ({ ...decide(time), url: `http://host-${call % hosts}` });
  },
});

export const steadyThroughBlip = (perSecond, blipMs) => ({
  traffic: [{ perSecond, seconds: blipMs / 1000 + 0.7 }],
  server: () => (time) => answer(time >= blipMs),
});

/** The server answers its capacity in each 100 ms, first come first served, and sheds the rest. */
export const overload = (perSecond, seconds, capacity) => ({
  title: `${perSecond.toLocaleString('en')} calls/s for ${seconds} s on a capacity of ${capacity.toLocaleString('en')}`,
  traffic: [{ perSecond, seconds }],
  server() {
    const served = [];
    return (time) => {
      const slice = Math.floor(time / 100);
      served[slice] = (served[slice] ?? 0) + 1;
      return answer(served[slice] <= capacity / 10);
    };
  },
});

/** The server works through one queue at 200 requests a second, abandoned ones included. */
export const growingQueue = {
  traffic: [
    { perSecond: 300, seconds: 10 },
    { perSecond: 100, seconds: 45 },
  ],
  options: { attemptTimeout: 500 },
  server() {
    let idleAt = 0;
    return (time) => {
      idleAt = Math.max(idleAt, time) + 5;
      return answer(true, idleAt - time);
    };
  },
};

/** 95% of requests take 5 to 15 ms, and the rest 500 ms. */
export const slowTail = {
  traffic: [{ perSecond: 100, seconds: 30 }],
  server: () => () => answer(true, Math.random() < 0.05 ? 500 : 5 + Math.random() * 10),
};
