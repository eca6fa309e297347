# Prometheus alert rules for nestjs-retryable/prometheus. See telemetry.md.
groups:
  - name: nestjs-retryable
    rules:
      - alert: RetryAmplification
        # Attempts per call, for methods that make at least one retry in ten seconds.
        expr: |
          sum by (job, method) (rate(nestjs_retryable_attempts_total[5m]))
            / sum by (job, method) (rate(nestjs_retryable_calls_total[5m])) > 1.5
          and sum by (job, method) (rate(nestjs_retryable_retries_total[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.method }} makes {{ $value | printf "%.1f" }} attempts per call'

      - alert: RetryBudgetExhausted
        expr: max by (job, dependency) (nestjs_retryable_budget_exhausted) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'The retry budget of {{ $labels.dependency }} is spent'

      - alert: CircuitOpen
        # Most scrapes can find a failing circuit half-open, but so do all scrapes of an idle one.
        expr: |
          max by (job, dependency) (
            max_over_time(nestjs_retryable_circuit_state{state!="closed"}[1m])
          ) > 0
          and max by (job, dependency) (
            max_over_time(nestjs_retryable_circuit_state{state=~"open|forcedOpen"}[5m])
          ) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'The circuit of {{ $labels.dependency }} is open'
