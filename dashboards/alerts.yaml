# Each alert has a section in docs/operations.md.
groups:
  - name: podhold
    rules:
      - alert: PodholdDown
        expr: up{job="podhold"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podhold on {{ or $labels.node $labels.instance }} does not answer.
          runbook: docs/operations.md#podholddown
          runbook_url: docs/operations.md#podholddown
      - alert: PodholdSweeperAbsent
        expr: absent(podhold_watch_up{watch="held"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No sweeper runs, so held pods on a lost node stay Terminating.
          runbook: docs/operations.md#podholdsweeperabsent
          runbook_url: docs/operations.md#podholdsweeperabsent
      - alert: PodholdWatchDown
        expr: max_over_time(podhold_watch_up[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podhold on {{ or $labels.node $labels.instance }} cannot watch the API server.
          runbook: docs/operations.md#podholdwatchdown
          runbook_url: docs/operations.md#podholdwatchdown
      - alert: PodholdHoldsOverdue
        expr: podhold_overdue_holds > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: podhold on {{ or $labels.node $labels.instance }} cannot remove its finalizers.
          runbook: docs/operations.md#podholdholdsoverdue
          runbook_url: docs/operations.md#podholdholdsoverdue
      - alert: PodholdApiErrors
        expr: |
          sum by (instance, node) (rate(podhold_api_errors_total{code!~"404|409|422"}[10m]))
            / sum by (instance, node) (rate(podhold_api_requests_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the API requests of podhold on {{ or $labels.node $labels.instance }} fail.
          runbook: docs/operations.md#podholdapierrors
          runbook_url: docs/operations.md#podholdapierrors
      - alert: PodholdConsumerMissing
        expr: |
          sum by (consumer) (rate(podhold_missed_acks_total[15m]))
            / (sum by (consumer) (rate(podhold_missed_acks_total[15m])) + sum by (consumer) (rate(podhold_acks_total[15m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the holds for {{ $labels.consumer }} end without its acknowledgement.
          runbook: docs/operations.md#podholdconsumermissing
          runbook_url: docs/operations.md#podholdconsumermissing
      - alert: PodholdPodsMissed
        expr: sum(increase(podhold_missed_pods_total[15m])) > 5
        labels: {severity: info}
        annotations:
          summary: Pods are being deleted before podhold can hold them.
          runbook: docs/operations.md#podholdpodsmissed
          runbook_url: docs/operations.md#podholdpodsmissed
      - alert: PodholdPodsStuck
        expr: sum by (namespace, cause) (podhold_stuck_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods in {{ $labels.namespace }} are stuck in Pending with cause {{ $labels.cause }}.
          runbook: docs/operations.md#podholdpodsstuck
          runbook_url: docs/operations.md#podholdpodsstuck
      - alert: PodholdConfigInvalid
        expr: min(podhold_config_valid) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: podhold's configuration is bad, and any agent that restarts will not come back.
          runbook: docs/operations.md#podholdconfiginvalid
          runbook_url: docs/operations.md#podholdconfiginvalid
      - alert: PodholdConsumerRefused
        expr: podhold_consumer_refused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podhold on {{ or $labels.node $labels.instance }} refuses the requests of {{ $labels.consumer }}.
          runbook_url: docs/operations.md#podholdconsumerrefused
      - alert: PodholdCheckpointUnreadable
        expr: podhold_checkpoint_readable == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podhold on {{ or $labels.node $labels.instance }} cannot read the checkpoint of {{ $labels.consumer }}.
          runbook_url: docs/operations.md#podholdcheckpointunreadable
      - alert: PodholdDryRunLeftOn
        expr: max(podhold_dry_run) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: podhold has been a dry run for a day, so it holds no pod.
          runbook_url: docs/operations.md#podholddryrunlefton
      # A namespace's series can begin with a loss, which increase() would not see.
      - alert: PodholdLogsLost
        expr: |
          sum by (namespace) (
            increase(podhold_logs_total{result="lost"}[15m]) > 0
              or (podhold_logs_total{result="lost"} > 0 unless podhold_logs_total{result="lost"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Logs of pods in {{ $labels.namespace }} were lost.
          runbook_url: docs/operations.md#podholdlogslost
      - alert: PodholdShipperStopped
        expr: podhold_oldest_unread_log_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The log shipper on {{ or $labels.node $labels.instance }} leaves finished logs unread.
          runbook_url: docs/operations.md#podholdshipperstopped
      - alert: PodholdLogRootUnusable
        expr: podhold_log_root_usable == 0 and podhold_log_shipper_present == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podhold on {{ or $labels.node $labels.instance }} cannot keep logs.
          runbook_url: docs/operations.md#podholdlogrootunusable
