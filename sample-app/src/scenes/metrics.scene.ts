import type { MethodMetrics } from 'nestjs-retryable';
import type { Report } from '../stage/report.js';

export async function metrics(report: Report): Promise<void> {
  report.scene('The same runs, as RetryMetricsService saw them');
  report.table([
    ['Run and service', 'Method', 'Calls', 'Attempts', 'Successes', 'Stopped because'],
    ...report.metrics.map(({ run, method, counts }) => [
      run,
      method.split('.')[1],
      counts.calls,
      counts.attempts,
      counts.successes,
      reasons(counts),
    ]),
  ]);
  report.check(
    'Every call has either succeeded or stopped for a reason',
    report.metrics.every(({ counts: { calls, successes, stopped } }) => {
      return calls === Object.values(stopped).reduce((sum, count) => sum + count, successes);
    }),
  );
}

function reasons({ stopped }: MethodMetrics): string {
  return Object.entries(stopped)
    .filter(([, count]) => count > 0)
    .map(([reason, count]) => `${reason} ${count.toLocaleString('en-US')}`)
    .join(', ');
}
