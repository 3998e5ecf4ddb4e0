rule_files: [alerts.yml]
tests:
  - name: a healthy server raises nothing, and an outage pages
    interval: 1m
    input_series:
      - {series: 'corral_ready{instance="a"}', values: 1x10 0x10}
      - {series: 'corral_outcomes_total{namespace="n",outcome="busy"}', values: 0+10x20}
      - {series: 'corral_refused_total{namespace="n"}', values: 0x20}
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
      - {series: corral_client_fallbacks_total, values: 0+1x70}
      - {series: 'corral_store_duration_seconds_bucket{operation="load",le="0.25"}', values: 0x70}
      - {series: 'corral_store_duration_seconds_bucket{operation="load",le="+Inf"}', values: 0+1x70}
      - {series: 'corral_rebuild_failures_total{namespace="n",cause="reported"}', values: 0+2x70}
      - {series: 'corral_outcomes_total{namespace="n",outcome="granted"}', values: 0+10x70}
      - {series: 'corral_refused_total{namespace="n"}', values: 0+1x70}
      - {series: 'corral_pool_slots{namespace="n",pool="db"}', values: 4x70}
      - {series: 'corral_pool_limit{namespace="n",pool="db"}', values: 4x70}
      - {series: 'corral_ledger_turnover_seconds{namespace="n"}', values: 600x70}
      - {series: 'corral_ledger_turnover_seconds{namespace="quiet"}', values: 86400x70}
      - {series: corral_certificate_expiry_timestamp_seconds, values: 86400x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{}', value: 9}]
  - name: a shard that is away is named once, with what callers lose
    interval: 1m
    input_series:
      - {series: 'corral_shard_away{instance="a",shard="s:1",has="keys"}', values: 1x5}
      - {series: 'corral_shard_away{instance="b",shard="s:1",has="keys"}', values: 1x5}
      - {series: 'corral_shard_away{instance="a",shard="s:1",has="channel"}', values: 1x5}
    alert_rule_test:
      - alertname: CorralShardAway
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, shard: "s:1", has: keys}
            exp_annotations: {summary: "Shard s:1 is away, so its keys are loaded from the origin. Run corral doctor."}
          - exp_labels: {severity: critical, shard: "s:1", has: channel}
            exp_annotations: {summary: "Shard s:1 is away, so every Invalidate and Put fails, and L1 is off. Run corral doctor."}
  - name: a purge is raised for a while, also if it came before the first scrape
    interval: 1m
    input_series:
      - {series: 'corral_store_purges_total{instance="running"}', values: 0x20 1x40}
      - {series: 'corral_store_purges_total{instance="new"}', values: _x20 1x40}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="CorralStorePurged"})', eval_time: 25m, exp_samples: [{labels: '{}', value: 2}]}
      - {expr: 'ALERTS{alertname="CorralStorePurged"}', eval_time: 50m, exp_samples: []}
  - name: an outbox is raised once for all servers, and not while one of them can relay it
    interval: 1m
    input_series:
      - {series: 'corral_outbox_up{instance="a",database="d"}', values: 0x20}
      - {series: 'corral_outbox_up{instance="b",database="d"}', values: 1x10 0x10}
      - {series: 'corral_outbox_oldest_row_age_seconds{instance="a",database="e"}', values: 50x10 70+60x10}
      - {series: 'corral_outbox_oldest_row_age_seconds{instance="b",database="e"}', values: 50x10 70+60x10}
      - {series: 'corral_outbox_set_aside_rows{instance="a",database="e"}', values: 0x10 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertname=~"CorralOutbox.*"}', eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, database) (ALERTS{alertname=~"CorralOutbox.*",alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CorralOutboxAway",database="d"}', value: 1}
          - {labels: '{alertname="CorralOutboxLate",database="e"}', value: 1}
          - {labels: '{alertname="CorralOutboxRowsSetAside",database="e"}', value: 1}
  - name: a busy, healthy namespace does not hide a failing one
    interval: 1m
    input_series:
      - {series: 'corral_rebuild_failures_total{namespace="shop",cause="reported"}', values: 0+2x20}
      - {series: 'corral_outcomes_total{namespace="shop",outcome="granted"}', values: 0+10x20}
      - {series: 'corral_refused_total{namespace="shop"}', values: 0+1x20}
      - {series: 'corral_rebuild_failures_total{namespace="blog",cause="reported"}', values: 0x20}
      - {series: 'corral_outcomes_total{namespace="blog",outcome="granted"}', values: 0+1000x20}
      - {series: 'corral_pool_slots{namespace="shop",pool="db"}', values: 4x20}
      - {series: 'corral_pool_limit{namespace="shop",pool="db"}', values: 4x20}
      - {series: 'corral_pool_slots{namespace="blog",pool="db"}', values: 1x20}
      - {series: 'corral_pool_limit{namespace="blog",pool="db"}', values: 4x20}
      - {series: 'corral_ledger_turnover_seconds{namespace="shop"}', values: 600x20}
      - {series: 'corral_ledger_turnover_seconds{namespace="blog"}', values: 86400x20}
    alert_rule_test:
      - alertname: CorralRebuildsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop}
            exp_annotations: {summary: "Over a tenth of the rebuilds in shop fail. corral inspect shows a key's last failure."}
      - alertname: CorralCallersGetNothing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop}
            exp_annotations: {summary: "Over 1% of the requests in shop get no value. Run corral top."}
      - alertname: CorralPoolFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pool: db}
            exp_annotations: {summary: "Pool db of shop has been full for 10 minutes."}
      - alertname: CorralLedgerTurnsOver
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop}
            exp_annotations: {summary: "The tag ledger of shop turns over within an hour, which ends tagged values that are rarely read. Raise --ledger-size."}
  - name: nor does it under Kubernetes' own namespace label
    interval: 1m
    input_series:
      - {series: 'corral_rebuild_failures_total{namespace="prod",exported_namespace="shop",cause="reported"}', values: 0+2x20}
      - {series: 'corral_outcomes_total{namespace="prod",exported_namespace="shop",outcome="granted"}', values: 0+10x20}
      - {series: 'corral_refused_total{namespace="prod",exported_namespace="shop"}', values: 0+1x20}
      - {series: 'corral_rebuild_failures_total{namespace="prod",exported_namespace="blog",cause="reported"}', values: 0x20}
      - {series: 'corral_outcomes_total{namespace="prod",exported_namespace="blog",outcome="granted"}', values: 0+1000x20}
      - {series: 'corral_pool_slots{namespace="prod",exported_namespace="shop",pool="db"}', values: 4x20}
      - {series: 'corral_pool_limit{namespace="prod",exported_namespace="shop",pool="db"}', values: 4x20}
      - {series: 'corral_pool_slots{namespace="prod",exported_namespace="blog",pool="db"}', values: 1x20}
      - {series: 'corral_pool_limit{namespace="prod",exported_namespace="blog",pool="db"}', values: 4x20}
      - {series: 'corral_ledger_turnover_seconds{namespace="prod",exported_namespace="shop"}', values: 600x20}
      - {series: 'corral_ledger_turnover_seconds{namespace="prod",exported_namespace="blog"}', values: 86400x20}
    alert_rule_test:
      - alertname: CorralRebuildsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: prod, exported_namespace: shop}
            exp_annotations: {summary: "Over a tenth of the rebuilds in shop fail. corral inspect shows a key's last failure."}
      - alertname: CorralCallersGetNothing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: prod, exported_namespace: shop}
            exp_annotations: {summary: "Over 1% of the requests in shop get no value. Run corral top."}
      - alertname: CorralPoolFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: prod, exported_namespace: shop, pool: db}
            exp_annotations: {summary: "Pool db of shop has been full for 10 minutes."}
      - alertname: CorralLedgerTurnsOver
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: prod, exported_namespace: shop}
            exp_annotations: {summary: "The tag ledger of shop turns over within an hour, which ends tagged values that are rarely read. Raise --ledger-size."}
  - name: a healthy installation does not hide one whose pods are gone
    interval: 1m
    input_series:
      - {series: 'corral_ready{namespace="staging",instance="a"}', values: 1x20}
      - {series: 'corral_ready{namespace="prod",instance="b"}', values: 1x5 stale}
      - {series: 'corral_ready{namespace="prod",instance="c"}', values: 1x10 stale}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="CorralDown",namespace="prod"}', value: 1}]
  - name: no server at all is an outage
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="CorralDown",alertstate="firing"})', eval_time: 2m, exp_samples: [{labels: '{}', value: 1}]}
  - name: the first invalidations to fail are raised, although their counter never rises again
    interval: 1m
    input_series:
      - {series: 'corral_requests_total{method="Invalidate",code="Unavailable"}', values: _x10 3x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="CorralInvalidationsFail"})', eval_time: 12m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: 'ALERTS{alertname="CorralInvalidationsFail"}', eval_time: 20m, exp_samples: []}
