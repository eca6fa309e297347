import type { MethodMetrics } from '../metrics/counters.js';
import { STOP_REASONS } from '../metrics/stop-reason.js';
import type { CircuitState } from '../protection/breaker/circuit-breaker.js';
import { GATES, type DependencyState } from '../protection/gates.js';
import type { AppState, Reading } from './readings.js';

export interface Point {
  labels: Record<string, string>;
  value: number;
}

/** A metric that both exporters offer. */
export interface MetricFamily {
  /** Words joined by dots, without a prefix. */
  name: string;
  type: 'counter' | 'gauge';
  help: string;
  /** How the values under one label make one, also across the workers of a cluster. Default: `sum`. */
  aggregator?: Aggregator;
  points(reading: Reading): Point[];
}

const AGGREGATORS = { sum: (a: number, b: number): number => a + b, min: Math.min, max: Math.max };

export type Aggregator = keyof typeof AGGREGATORS;

/** One series for each method or dependency that has such a value. */
type Series<T> = [value: (member: T) => number | undefined, labels?: Point['labels']];

const CIRCUIT_STATES: CircuitState[] = ['closed', 'open', 'halfOpen', 'forcedOpen'];
const PROTECTIONS = ['budget', ...GATES.map(({ stateKey }) => stateKey)] as const;

export const METRIC_FAMILIES: MetricFamily[] = [
  {
    name: 'calls',
    type: 'counter',
    help: 'Calls that have ended, by outcome.',
    points: perMethod(
      [(m) => m.successes, { outcome: 'success' }],
      [(m) => m.failures, { outcome: 'failure' }],
      [(m) => m.fallbacks, { outcome: 'fallback' }],
    ),
  },
  {
    name: 'attempts',
    type: 'counter',
    help: 'Attempts that have started, first ones included.',
    points: perMethod([(m) => m.attempts]),
  },
  {
    name: 'retries',
    type: 'counter',
    help: 'Attempts after the first of a call, hedges included.',
    points: perMethod([(m) => m.retries]),
  },
  {
    name: 'recoveries',
    type: 'counter',
    help: 'Calls that succeeded after a retry.',
    points: perMethod([(m) => m.successesAfterRetry]),
  },
  {
    name: 'stops',
    type: 'counter',
    help: 'Calls that ended without success, by reason.',
    // Most methods never meet most reasons, so a series starts with its first stop.
    points: perMethod(
      ...STOP_REASONS.map((reason): Series<MethodMetrics> => [
        (m) => m.stopped[reason] || undefined,
        { reason },
      ]),
    ),
  },
  {
    name: 'in_flight',
    type: 'gauge',
    help: 'Calls that are running or waiting.',
    points: perMethod([(m) => m.inFlight]),
  },
  {
    name: 'circuit.state',
    type: 'gauge',
    help: 'Circuits that are in each state.',
    points: perDependency(
      ...CIRCUIT_STATES.map((state): Series<DependencyState> => [
        ({ breaker }) => breaker && Number(breaker.state === state),
        { state },
      ]),
    ),
  },
  {
    name: 'circuit.attempts',
    type: 'gauge',
    help: "Attempts in the breaker's window, or those that opened it.",
    points: perDependency([({ breaker }) => breaker?.attempts]),
  },
  {
    name: 'circuit.failures',
    type: 'gauge',
    help: "Failures in the breaker's window, or those that opened it.",
    points: perDependency([({ breaker }) => breaker?.failures]),
  },
  {
    name: 'circuit.changed_at',
    type: 'gauge',
    help: 'When the circuit last changed its state, in seconds since 1970.',
    aggregator: 'max',
    points: ({ dependencies }) => pointsOf('dependency', dependencies, [[changedAtSeconds]], 'max'),
  },
  {
    name: 'paused',
    type: 'gauge',
    help: 'Dependencies whose calls a Retry-After holds back.',
    points: perDependency([({ pause }) => pause && Number(pause.state === 'paused')]),
  },
  {
    name: 'budget.exhausted',
    type: 'gauge',
    help: 'Retry budgets that are spent.',
    points: perDependency([({ budget }) => budget && Number(budget.state === 'exhausted')]),
  },
  {
    name: 'budget.available',
    type: 'gauge',
    help: 'Retries that the budget could pay at once.',
    points: perDependency([({ budget }) => budget?.available]),
  },
  {
    name: 'bulkhead.running',
    type: 'gauge',
    help: 'Bulkhead slots in use.',
    points: perDependency([({ bulkhead }) => bulkhead?.running]),
  },
  {
    name: 'bulkhead.limit',
    type: 'gauge',
    help: 'Slots that the bulkhead has, or 0 while an adaptive one sets no limit.',
    // Not left out then: an OpenTelemetry SDK may go on exporting the last value that it saw.
    points: perDependency([({ bulkhead }) => bulkhead && (bulkhead.maxConcurrent ?? 0)]),
  },
  {
    name: 'bulkhead.limited',
    type: 'gauge',
    help: 'Adaptive bulkheads that have found an overload, and set a limit.',
    points: perDependency([
      ({ bulkhead }) => bulkhead?.state && Number(bulkhead.state === 'limited'),
    ]),
  },
  {
    name: 'rate_limit.share',
    type: 'gauge',
    help: 'The part of a shared limit that this replica keeps to while it is cut off.',
    points: perDependency([({ rateLimit }) => rateLimit?.share]),
  },
  {
    name: 'waiting',
    type: 'gauge',
    help: 'Calls that wait for the budget, a pause, the rate limit or the bulkhead.',
    points: perDependency(
      ...PROTECTIONS.map((gate): Series<DependencyState> => [
        (state) => (state[gate] as { waiting?: number } | undefined)?.waiting,
        { gate },
      ]),
    ),
  },
  {
    name: 'retries.enabled',
    type: 'gauge',
    help: '0 while disableRetries is in force, and otherwise 1.',
    ...ofApps('min', ({ retriesEnabled }) => Number(retriesEnabled)),
  },
  {
    name: 'sharing.connected',
    type: 'gauge',
    help: '1 while limits, pauses and switches are shared through Redis, and otherwise 0.',
    ...ofApps('min', ({ sharing }) => sharing && Number(sharing.state === 'connected')),
  },
  {
    name: 'sharing.replicas',
    type: 'gauge',
    help: 'Replicas that share limits, as last known, this one included.',
    ...ofApps('max', ({ sharing }) => sharing?.replicas),
  },
];

function changedAtSeconds({ breaker }: DependencyState): number | undefined {
  return breaker?.changedAt && breaker.changedAt / 1000;
}

/** One series with no label. */
function ofApps(
  aggregator: Aggregator,
  valueOf: Series<AppState>[0],
): Pick<MetricFamily, 'aggregator' | 'points'> {
  const points = ({ apps }: Reading): Point[] => {
    const value = total(apps, valueOf, aggregator);
    return value === undefined ? [] : [{ labels: {}, value }];
  };
  return { aggregator, points };
}

export function perMethod(...series: Series<MethodMetrics>[]): MetricFamily['points'] {
  return ({ methods }) => pointsOf('method', methods, series);
}

function perDependency(...series: Series<DependencyState>[]): MetricFamily['points'] {
  return ({ dependencies }) => pointsOf('dependency', dependencies, series);
}

function pointsOf<T>(
  key: string,
  groups: Map<string, T[]>,
  series: Series<T>[],
  aggregator?: Aggregator,
): Point[] {
  const points: Point[] = [];
  for (const [label, group] of groups) {
    for (const [valueOf, labels] of series) {
      const value = total(group, valueOf, aggregator);
      if (value !== undefined) points.push({ labels: { [key]: label, ...labels }, value });
    }
  }
  return points;
}

/** Undefined if no member has such a value. */
export function total<T>(
  group: T[],
  valueOf: Series<T>[0],
  aggregator: Aggregator = 'sum',
): number | undefined {
  const combine = AGGREGATORS[aggregator];
  let result: number | undefined;
  for (const member of group) {
    const value = valueOf(member);
    if (value !== undefined) result = result === undefined ? value : combine(result, value);
  }
  return result;
}
