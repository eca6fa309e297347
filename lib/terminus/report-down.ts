import { loadPeer } from '../settings/load-peer.js';

export const REPORT_DOWN = Symbol('report down');

/** Hands Terminus a result that is down. */
export type ReportDown = <Result>(result: Result) => Result;

interface Terminus {
  HealthIndicatorService?: unknown;
  HealthCheckError?: new (message: string, causes: unknown) => Error;
}

/** Terminus 10 takes any result that is returned for healthy, and 12 knows no other way. */
export async function loadReportDown(): Promise<ReportDown> {
  const { HealthIndicatorService, HealthCheckError } = await loadPeer<Terminus>(
    'RetryHealthModule',
    '@nestjs/terminus',
    () => import('@nestjs/terminus'),
    {
      least: '10.0.0',
      manifest: () => import('@nestjs/terminus/package.json', { with: { type: 'json' } }),
    },
  );
  return (result) => {
    if (HealthIndicatorService) return result;
    throw new HealthCheckError!('The health check failed', result);
  };
}
