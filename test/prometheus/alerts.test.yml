rule_files:
  - ../../docs/alerts.yml
evaluation_interval: 30s
tests:
  - name: amplification fires for a busy method that retries, and for no other
    interval: 1m
    input_series:
      - { series: 'nestjs_retryable_attempts_total{method="failing"}', values: 0+180x15 }
      - { series: 'nestjs_retryable_retries_total{method="failing"}', values: 0+120x15 }
      - {
          series: 'nestjs_retryable_calls_total{method="failing",outcome="success"}',
          values: 0+20x15,
        }
      - {
          series: 'nestjs_retryable_calls_total{method="failing",outcome="failure"}',
          values: 0+40x15,
        }
      - { series: 'nestjs_retryable_attempts_total{method="healthy"}', values: 0+660x15 }
      - { series: 'nestjs_retryable_retries_total{method="healthy"}', values: 0+60x15 }
      - {
          series: 'nestjs_retryable_calls_total{method="healthy",outcome="success"}',
          values: 0+600x15,
        }
      - { series: 'nestjs_retryable_attempts_total{method="rare"}', values: 0+3x15 }
      - { series: 'nestjs_retryable_retries_total{method="rare"}', values: 0+2x15 }
      - { series: 'nestjs_retryable_calls_total{method="rare",outcome="success"}', values: 0+1x15 }
    alert_rule_test:
      - eval_time: 12m
        alertname: RetryAmplification
        exp_alerts:
          - exp_labels: { severity: warning, method: failing }
            exp_annotations: { summary: failing makes 3.0 attempts per call }

  - name: budgets and circuits fire for an outage, and not for a blip
    interval: 30s
    input_series:
      - { series: 'nestjs_retryable_budget_exhausted{dependency="down"}', values: 1 1 1 1 1 1 1 }
      - { series: 'nestjs_retryable_budget_exhausted{dependency="blip"}', values: 0 0 0 0 0 1 1 }
      - {
          series: 'nestjs_retryable_circuit_state{dependency="down",state="open"}',
          values: 1 1 0 1 1 1 0,
        }
      - {
          series: 'nestjs_retryable_circuit_state{dependency="blip",state="open"}',
          values: 0 0 0 0 1 0 0,
        }
      - {
          series: 'nestjs_retryable_circuit_state{dependency="blip",state="closed"}',
          values: 1 1 1 1 0 1 1,
        }
    alert_rule_test:
      - eval_time: 3m
        alertname: RetryBudgetExhausted
        exp_alerts:
          - exp_labels: { severity: warning, dependency: down }
            exp_annotations: { summary: The retry budget of down is spent }
      - eval_time: 3m
        alertname: CircuitOpen
        exp_alerts:
          - exp_labels: { severity: critical, dependency: down }
            exp_annotations: { summary: The circuit of down is open }

  - name: a circuit fires though most scrapes find it half-open, but not when it is merely idle
    interval: 1m
    input_series:
      - series: 'nestjs_retryable_circuit_state{dependency="down",state="open"}'
        values: 0 0 0 0 1 0 0 0 1
      - series: 'nestjs_retryable_circuit_state{dependency="down",state="halfOpen"}'
        values: 0 0 0 0 0 1 1 1 0
      - series: 'nestjs_retryable_circuit_state{dependency="idle",state="open"}'
        values: 1 0 0 0 0 0 0 0 0
      - series: 'nestjs_retryable_circuit_state{dependency="idle",state="halfOpen"}'
        values: 0 1 1 1 1 1 1 1 1
    alert_rule_test:
      - eval_time: 7m
        alertname: CircuitOpen
        exp_alerts:
          - exp_labels: { severity: critical, dependency: down }
            exp_annotations: { summary: The circuit of down is open }
