groups:
  - name: corral
    rules:
      - alert: CorralDown
        expr: absent(corral_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Corral server is ready, so clients load from the origin. Run corral doctor.
      - alert: CorralServerNotReady
        expr: corral_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store. Its log says why."
      - alert: CorralInvalidationsFail
        expr: sum(rate(corral_requests_total{method="Invalidate",code=~"Unavailable|ResourceExhausted|Internal"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Invalidations failed. Old values stay fresh unless their callers repeat them.
      - alert: CorralOverloaded
        expr: rate(corral_overload_total[2m]) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses calls at its cap on {{ $labels.cap }}. Add a server or raise the cap."
      - alert: CorralEventsSilent
        expr: corral_event_silence_seconds > 2 and corral_ready == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears no events, so its clients' L1 is off. Run corral doctor."
      - alert: CorralStoreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(corral_store_duration_seconds_bucket{operation="load"}[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One read in a hundred takes the store over 100 ms.
      - alert: CorralRebuildsFail
        expr: |
          sum by (namespace) (rate(corral_rebuild_failures_total[5m]))
            / sum by (namespace) (rate(corral_outcomes_total{outcome="granted"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the rebuilds in {{ $labels.namespace }} fail. corral inspect shows a key's last failure.
      - alert: CorralCallersGetNothing
        expr: |
          sum by (namespace) (rate(corral_outcomes_total{outcome=~"busy|failing"}[5m]))
            / sum by (namespace) (rate(corral_outcomes_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of the requests in {{ $labels.namespace }} get no value. Run corral top.
      - alert: CorralPoolFull
        expr: max by (namespace, pool) (corral_pool_slots / corral_pool_limit) >= 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has been full for 10 minutes.
      - alert: CorralLedgerNearlyFull
        expr: max by (namespace) (corral_ledger_marks / corral_ledger_limit) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The tag ledger of {{ $labels.namespace }} is nearly full, which ends old tagged values early. Raise --ledger-size.
      - alert: CorralCertificateExpires
        expr: corral_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within a week.
