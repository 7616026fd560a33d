# The jobs must be named renown-updater and renown-server. The label `namespace` separates stores.
groups:
  - name: renown-availability
    rules:
      # An average, because a process that keeps restarting is up for a moment each time.
      - alert: RenownDown
        expr: |
          max by (namespace, job) (avg_over_time(up{job=~"renown-(updater|server)"}[5m])) < 0.5
          or absent(up{job="renown-updater"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.job }} is running. The last line of its log names the cause."

      - alert: RenownUpdaterPaused
        expr: renown_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is paused or recovering. Its /ready names the cause."

      - alert: RenownPartitionStalled
        expr: |
          time() - max by (namespace, topic, partition) (renown_last_progress_timestamp_seconds) > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.topic }} is not advancing."

      - alert: RenownLag
        expr: sum by (namespace) (max by (namespace, topic, partition) (renown_lag_records)) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} records are waiting. Add updaters, up to one a partition."

      - alert: RenownServerNotReady
        expr: |
          sum by (namespace, instance) (rate(renown_http_requests_total{route="/ready", status="503"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the store."

      - alert: RenownServerErrors
        expr: |
          sum by (namespace) (rate(renown_http_requests_total{route=~"/api/.+", status=~"5.."}[5m]))
          / sum by (namespace) (rate(renown_http_requests_total{route=~"/api/.+"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail."

      # Remove this rule if `serve` runs without --kafka.
      - alert: RenownFeedDown
        expr: renown_feed_live == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not reading changes. Its /api/about names the cause."

  - name: renown-input
    rules:
      - alert: RenownRecordsRefused
        expr: sum by (namespace) (increase(renown_events_total{outcome="refused"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records went to the dead-letter topic in the last hour."

      - alert: RenownMostRecordsRefused
        expr: |
          sum by (namespace) (rate(renown_events_total{outcome="refused"}[15m]))
          / sum by (namespace) (rate(renown_events_total{outcome!="skipped"}[15m])) > 0.5
          and sum by (namespace) (increase(renown_events_total{outcome="refused"}[15m])) >= 10
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are refused. Has their format changed?"

      - alert: RenownUnmatchedSetting
        expr: max by (namespace, setting) (renown_unmatched_setting) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.setting }} has matched no record since an updater started."

      # Medians ignore ratings that wait briefly for their task, and the zero after a restart.
      # One step up satisfies the expression for 12 hours, which is less than `for`.
      - alert: RenownUnmatchedRatingsGrowing
        expr: |
          max by (namespace) (quantile_over_time(0.5, renown_unmatched_ratings[1h]))
          > max by (namespace) (quantile_over_time(0.5, renown_unmatched_ratings[1h] offset 12h))
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "Ratings that match no task keep accumulating. Do the sources have the same task ids?"

  - name: renown-accuracy
    interval: 2m
    rules:
      # A week's RMSE is a tenth above that of the four weeks before. It needs five weeks of
      # retention. Suit the windows and the minimum count to your traffic.
      - alert: RenownDrift
        expr: |
          sqrt(sum by (namespace) (increase(renown_prediction_squared_error_total[7d]))
             / sum by (namespace) (increase(renown_predictions_total[7d])))
          > 1.1 * sqrt(sum by (namespace) (increase(renown_prediction_squared_error_total[28d] offset 7d))
                     / sum by (namespace) (increase(renown_predictions_total[28d] offset 7d)))
          and sum by (namespace) (increase(renown_predictions_total[7d])) > 1000
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "Scores predict new ratings worse than they did. Fit the model again."
