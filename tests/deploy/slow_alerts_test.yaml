# Unit tests for `promtool test rules`, of the alerts whose windows are days long.
rule_files:
  - ../../deploy/prometheus/alerts.yaml
evaluation_interval: 2h

tests:
  - name: unmatched ratings alert only if they keep growing
    interval: 15m
    input_series:
      # The zero is an updater that has just restarted.
      - {series: 'renown_unmatched_ratings{namespace="growing"}', values: 0+1x119 0 121+1x80}
      - {series: 'renown_unmatched_ratings{namespace="constant"}', values: 5000x200}
      - {series: 'renown_unmatched_ratings{namespace="one-step"}', values: 0x150 5000x50}
      - {series: 'renown_unmatched_ratings{namespace="daily-cycle"}', values: 0+1x47 48-1x47 0+1x47 48-1x47 0+1x8}
    alert_rule_test:
      - alertname: RenownUnmatchedRatingsGrowing
        eval_time: 2d
        exp_alerts:
          - exp_labels: {namespace: growing, severity: warning}
            exp_annotations:
              summary: Ratings that match no task keep accumulating. Do the sources have the same task ids?

  - name: drift needs a tenth more RMSE, on enough ratings
    interval: 6h
    input_series:
      # The RMSE is 1 for 30 days, and then 1.2 or 1.05.
      - {series: 'renown_predictions_total{namespace="drifting"}', values: 0+100x160}
      - {series: 'renown_prediction_squared_error_total{namespace="drifting"}', values: 0+100x119 12000+144x40}
      - {series: 'renown_predictions_total{namespace="slightly-worse"}', values: 0+100x160}
      - {series: 'renown_prediction_squared_error_total{namespace="slightly-worse"}', values: 0+100x119 12000+110x40}
      - {series: 'renown_predictions_total{namespace="few-ratings"}', values: 0+10x160}
      - {series: 'renown_prediction_squared_error_total{namespace="few-ratings"}', values: 0+10x119 1200+14.4x40}
    alert_rule_test:
      - {alertname: RenownDrift, eval_time: 30d}
      - alertname: RenownDrift
        eval_time: 37d
        exp_alerts:
          - exp_labels: {namespace: drifting, severity: warning}
            exp_annotations:
              summary: Scores predict new ratings worse than they did. Fit the model again.
