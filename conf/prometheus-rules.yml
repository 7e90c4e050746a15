# Example alert rules for lund-manager's /metrics. Name this file in Prometheus's rule_files.
groups:
  - name: lund
    rules:
      - alert: LundDown
        expr: lund_up == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "lund on {{ $labels.instance }} does not answer"}
      - alert: LundNoStandby
        expr: sum without (controller, state) (lund_controller_state{state="ready"}) < 2
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "lund on {{ $labels.instance }} has no standby"}
      - alert: LundPoolStopped
        expr: lund_pool_state{state=~"suspended|failed|locked"} == 1
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Pool {{ $labels.pool }} is {{ $labels.state }}"}
      - alert: LundPoolDegraded
        expr: lund_pool_state{state="degraded"} == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} lacks a drive"}
      - alert: LundBlocksLost
        expr: lund_pool_lost_blocks > 0
        labels: {severity: critical}
        annotations: {summary: "Pool {{ $labels.pool }} has blocks beyond repair"}
      - alert: LundPoolFilling
        expr: lund_pool_used_bytes / lund_pool_usable_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} is over 90% full"}
      - alert: LundDriveFailing
        expr: lund_drive_smart_health{state="failing"} == 1 or increase(lund_drive_checksum_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Drive {{ $labels.path }} is not to be trusted"}
      - alert: LundMinimumsUnmet
        expr: lund_pool_minimums_met_ratio < 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} cannot meet its volumes' minimums"}
      - alert: LundAlertsStuck
        expr: lund_channel_waiting_alerts > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "lund-manager cannot send by {{ $labels.channel }}"}
