# Kubernetes gives every series the pod's `namespace`, and Prometheus then renames Corral's own to
# `exported_namespace`. So each rule groups by both: Corral's namespaces stay apart under any
# scrape, and so do installations in different Kubernetes namespaces.
groups:
  - name: corral
    rules:
      - alert: CorralDown
        # The first part keeps one healthy installation from hiding the outage of another.
        expr: |
          (group by (namespace) (last_over_time(corral_ready[1h])) unless on (namespace) corral_ready == 1)
            or on () absent(corral_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Corral server is ready, so clients load from the origin. Run corral doctor.
      - alert: CorralServerNotReady
        expr: corral_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store. Its /readyz and its log say why."
      - alert: CorralShardAway
        expr: max by (namespace, shard, has) (corral_shard_away)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Shard {{ $labels.shard }} is away, so
            {{ if eq $labels.has "channel" }}every Invalidate and Put fails, and L1 is off.
            {{- else if eq $labels.has "ledger" }}tagged keys of some namespaces are loaded from the origin.
            {{- else }}its keys are loaded from the origin.{{ end }} Run corral doctor.
      - alert: CorralStorePurged
        # The second part is for a server that purged before its first scrape.
        expr: increase(corral_store_purges_total[15m]) > 0 or (corral_store_purges_total > 0 unless corral_store_purges_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: A primary came back from a snapshot, and {{ $labels.instance }} emptied its part of the cache. The log names it.
      - alert: CorralInvalidationsFail
        # The second part is for the first failures: their series begins with them, so it has no rate.
        expr: |
          group by (namespace) (
            rate(corral_requests_total{method="Invalidate",code=~"Unavailable|ResourceExhausted|Internal"}[5m]) > 0
              or (corral_requests_total{method="Invalidate",code=~"Unavailable|ResourceExhausted|Internal"} > 0 unless corral_requests_total offset 5m)
          )
        labels: {severity: critical}
        annotations:
          summary: Invalidations failed. Old values stay fresh unless their callers repeat them.
      - alert: CorralOverloaded
        expr: rate(corral_overload_total[2m]) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses calls at its cap on {{ $labels.cap }}. Add a server or raise the cap."
      - alert: CorralClientsFallBack
        expr: sum by (namespace) (rate(corral_client_fallbacks_total[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Clients keep loading from the origin without Corral. Their logs say why. Run corral doctor.
      - alert: CorralEventsSilent
        expr: corral_event_silence_seconds > 2 and corral_ready == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears no events, so its clients' L1 is off. Run corral doctor."
      - alert: CorralStoreSlow
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(corral_store_duration_seconds_bucket{operation="load"}[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One read in a hundred takes the store over 100 ms.
      - alert: CorralRebuildsFail
        expr: |
          sum by (namespace, exported_namespace) (rate(corral_rebuild_failures_total[5m]))
            / sum by (namespace, exported_namespace) (rate(corral_outcomes_total{outcome="granted"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over a tenth of the rebuilds in {{ or $labels.exported_namespace $labels.namespace }} fail. corral inspect shows a key's last failure.
      - alert: CorralCallersGetNothing
        # The outcome "busy" would not do: a caller often gets it just before it waits for the value.
        expr: |
          sum by (namespace, exported_namespace) (rate(corral_refused_total[5m]))
            / sum by (namespace, exported_namespace) (rate(corral_outcomes_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Over 1% of the requests in {{ or $labels.exported_namespace $labels.namespace }} get no value. Run corral top.
      - alert: CorralPoolFull
        expr: max by (namespace, exported_namespace, pool) (corral_pool_slots / corral_pool_limit) >= 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} of {{ or $labels.exported_namespace $labels.namespace }} has been full for 10 minutes.
      - alert: CorralLedgerTurnsOver
        expr: min by (namespace, exported_namespace) (corral_ledger_turnover_seconds) < 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The tag ledger of {{ or $labels.exported_namespace $labels.namespace }} turns over within an hour, which ends tagged values that are rarely read. Raise --ledger-size.
      - alert: CorralOutboxLate
        expr: max by (namespace, database) (corral_outbox_oldest_row_age_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Invalidations have waited in the outbox of {{ $labels.database }} for over a minute, so old values are served. Run corral doctor.
      - alert: CorralOutboxAway
        expr: max by (namespace, database) (corral_outbox_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server can relay the outbox of {{ $labels.database }}. Run corral doctor.
      - alert: CorralOutboxRowsSetAside
        expr: max by (namespace, database) (corral_outbox_set_aside_rows) > 0
        labels: {severity: warning}
        annotations:
          summary: Rows in the outbox of {{ $labels.database }} are set aside, and invalidated nothing. Run corral outbox status.
      - alert: CorralCertificateExpires
        expr: corral_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within a week.
