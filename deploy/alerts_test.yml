rule_files: [alerts.yml]
tests:
  - name: a healthy server raises nothing, and an outage pages
    interval: 1m
    input_series:
      - {series: 'corral_ready{instance="a"}', values: 1x10 0x10}
      - {series: 'corral_event_silence_seconds{instance="a"}', values: 0x10 60+60x10}
      - {series: 'corral_requests_total{instance="a",method="Invalidate",code="Unavailable"}', values: 0x10 1+1x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CorralDown"}', value: 1}
          - {labels: '{alertname="CorralServerNotReady"}', value: 1}
          - {labels: '{alertname="CorralInvalidationsFail"}', value: 1}
  - name: every other alert fires on its cause
    interval: 1m
    input_series:
      - {series: 'corral_ready{instance="a"}', values: 1x70}
      - {series: 'corral_event_silence_seconds{instance="a"}', values: 5x70}
      - {series: 'corral_overload_total{cap="calls"}', values: 0+1x70}
      - {series: 'corral_store_duration_seconds_bucket{operation="load",le="0.25"}', values: 0x70}
      - {series: 'corral_store_duration_seconds_bucket{operation="load",le="+Inf"}', values: 0+1x70}
      - {series: 'corral_rebuild_failures_total{namespace="n",cause="reported"}', values: 0+2x70}
      - {series: 'corral_outcomes_total{namespace="n",outcome="granted"}', values: 0+10x70}
      - {series: 'corral_outcomes_total{namespace="n",outcome="busy"}', values: 0+1x70}
      - {series: 'corral_pool_slots{namespace="n",pool="db"}', values: 4x70}
      - {series: 'corral_pool_limit{namespace="n",pool="db"}', values: 4x70}
      - {series: 'corral_ledger_marks{namespace="n"}', values: 95x70}
      - {series: 'corral_ledger_limit{namespace="n"}', values: 100x70}
      - {series: corral_certificate_expiry_timestamp_seconds, values: 86400x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{}', value: 8}]
