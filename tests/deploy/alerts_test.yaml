# Unit tests for `promtool test rules`. The namespace `quiet` is the case that must not alert.
rule_files:
  - ../../deploy/prometheus/alerts.yaml
evaluation_interval: 1m

tests:
  - name: a job with no running process
    interval: 1m
    input_series:
      - {series: 'up{namespace="a", job="renown-updater", instance="u1"}', values: 1x10 0x3 1 0x4 1 0x4 1 0x4}
      - {series: 'up{namespace="a", job="renown-server", instance="s1"}', values: 0x30}
      - {series: 'up{namespace="quiet", job="renown-updater", instance="u1"}', values: 1x20 0 0 1x8}
      - {series: 'up{namespace="quiet", job="renown-server", instance="s1"}', values: 0x30}
      - {series: 'up{namespace="quiet", job="renown-server", instance="s2"}', values: 1x30}
    alert_rule_test:
      - alertname: RenownDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {namespace: a, job: renown-updater, severity: critical}
            exp_annotations:
              summary: No renown-updater is running. The last line of its log names the cause.
          - exp_labels: {namespace: a, job: renown-server, severity: critical}
            exp_annotations:
              summary: No renown-server is running. The last line of its log names the cause.

  - name: no updater is discovered
    interval: 1m
    alert_rule_test:
      - alertname: RenownDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: renown-updater, severity: critical}
            exp_annotations:
              summary: No renown-updater is running. The last line of its log names the cause.

  - name: a pause and a stalled partition
    interval: 1m
    input_series:
      - {series: 'renown_ready{namespace="a", instance="u1"}', values: 1x4 0x20}
      - {series: 'renown_ready{namespace="quiet", instance="u1"}', values: 1x14 0x10}
      - series: renown_last_progress_timestamp_seconds{namespace="a", instance="u1", topic="t", partition="0"}
        values: 0+60x2 120x20
      # This partition has moved from a paused updater to a working one.
      - series: renown_last_progress_timestamp_seconds{namespace="a", instance="u1", topic="t", partition="1"}
        values: 0x25
      - series: renown_last_progress_timestamp_seconds{namespace="a", instance="u2", topic="t", partition="1"}
        values: 0+60x25
    alert_rule_test:
      - alertname: RenownUpdaterPaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: a, instance: u1, severity: critical}
            exp_annotations:
              summary: u1 is paused or recovering. Its /ready names the cause.
      - alertname: RenownPartitionStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: a, topic: t, partition: "0", severity: critical}
            exp_annotations:
              summary: Partition 0 of t is not advancing.

  - name: lag is summed over partitions, each counted once
    interval: 1m
    input_series:
      - {series: 'renown_lag_records{namespace="a", instance="u1", topic="t", partition="0"}', values: 6000x20}
      - {series: 'renown_lag_records{namespace="a", instance="u2", topic="t", partition="1"}', values: 6000x20}
      - {series: 'renown_lag_records{namespace="quiet", instance="u1", topic="t", partition="0"}', values: 6000x20}
      - {series: 'renown_lag_records{namespace="quiet", instance="u2", topic="t", partition="0"}', values: 6000x20}
    alert_rule_test:
      - {alertname: RenownLag, eval_time: 10m}
      - alertname: RenownLag
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: a, severity: warning}
            exp_annotations:
              summary: 12k records are waiting. Add updaters, up to one a partition.

  - name: server faults
    interval: 1m
    input_series:
      - {series: 'renown_http_requests_total{namespace="a", instance="s1", route="/api/score", status="200"}', values: 0+75x20}
      - {series: 'renown_http_requests_total{namespace="a", instance="s1", route="/api/top", status="503"}', values: 0+25x20}
      - {series: 'renown_http_requests_total{namespace="b", instance="s1", route="/api/score", status="200"}', values: 0+10x20}
      - {series: 'renown_http_requests_total{namespace="b", instance="s1", route="/ready", status="503"}', values: 0+6x20}
      - {series: 'renown_http_requests_total{namespace="quiet", instance="s1", route="/api/profile", status="404"}', values: 0+50x20}
      - {series: 'renown_http_requests_total{namespace="quiet", instance="s1", route="/ready", status="503"}', values: 0x16 2x3}
      - {series: 'renown_feed_live{namespace="a", instance="s1"}', values: 1 0x20}
      - {series: 'renown_feed_live{namespace="quiet", instance="s1"}', values: 1x10 0x10}
    alert_rule_test:
      - alertname: RenownServerErrors
        eval_time: 18m
        exp_alerts:
          - exp_labels: {namespace: a, severity: critical}
            exp_annotations:
              summary: 25% of API requests fail.
      - alertname: RenownServerNotReady
        eval_time: 18m
        exp_alerts:
          - exp_labels: {namespace: b, instance: s1, severity: critical}
            exp_annotations:
              summary: s1 cannot read the store.
      - alertname: RenownFeedDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {namespace: a, instance: s1, severity: warning}
            exp_annotations:
              summary: s1 is not reading changes. Its /api/about names the cause.

  - name: refused records
    interval: 1m
    input_series:
      - {series: 'renown_events_total{namespace="most", outcome="refused"}', values: 0+75x30}
      - {series: 'renown_events_total{namespace="most", outcome="applied"}', values: 0+25x30}
      - {series: 'renown_events_total{namespace="most", outcome="skipped"}', values: 0+9000x30}
      - {series: 'renown_events_total{namespace="one", outcome="refused"}', values: 0x20 1x10}
      - {series: 'renown_events_total{namespace="quiet", outcome="refused"}', values: 7x20 0x10}
    alert_rule_test:
      - alertname: RenownRecordsRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {namespace: most, severity: warning}
            exp_annotations: &refused
              summary: Records went to the dead-letter topic in the last hour.
          - exp_labels: {namespace: one, severity: warning}
            exp_annotations: *refused
      - alertname: RenownMostRecordsRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {namespace: most, severity: critical}
            exp_annotations:
              summary: 75% of records are refused. Has their format changed?

  - name: unmatched settings
    interval: 1m
    input_series:
      - {series: 'renown_unmatched_setting{namespace="a", setting="hours"}', values: 1x70}
      - {series: 'renown_unmatched_setting{namespace="quiet", setting="hours"}', values: 1x50 0x20}
    alert_rule_test:
      - alertname: RenownUnmatchedSetting
        eval_time: 65m
        exp_alerts:
          - exp_labels: {namespace: a, setting: hours, severity: warning}
            exp_annotations:
              summary: hours has matched no record since an updater started.
