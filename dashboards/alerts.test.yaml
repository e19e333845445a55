# promtool test rules dashboards/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="podhold", instance="a"}', values: '0x40'}
      - {series: 'up{job="podhold", instance="b"}', values: '1x40'}
      - {series: 'up{job="other", instance="c"}', values: '0x40'}
    alert_rule_test:
      - {alertname: PodholdDown, eval_time: 9m, exp_alerts: []}
      - alertname: PodholdDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: podhold, instance: a}
            exp_annotations:
              summary: podhold on a does not answer.
              runbook: docs/operations.md#podholddown
              runbook_url: docs/operations.md#podholddown
  - interval: 1m
    input_series:
      - {series: 'podhold_watch_up{watch="held"}', values: '1x10 stale'}
      - {series: 'podhold_watch_up{watch="node"}', values: '1x40'}
    alert_rule_test:
      - {alertname: PodholdSweeperAbsent, eval_time: 15m, exp_alerts: []}
      - alertname: PodholdSweeperAbsent
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, watch: held}
            exp_annotations:
              summary: No sweeper runs, so held pods on a lost node stay Terminating.
              runbook: docs/operations.md#podholdsweeperabsent
              runbook_url: docs/operations.md#podholdsweeperabsent
  - interval: 1m
    input_series:
      - {series: 'podhold_watch_up{instance="a"}', values: '1x5 0x35'}
      - {series: 'podhold_watch_up{instance="b"}', values: '1x40'}
    alert_rule_test:
      - {alertname: PodholdWatchDown, eval_time: 12m, exp_alerts: []}
      - alertname: PodholdWatchDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: podhold on a cannot watch the API server.
              runbook: docs/operations.md#podholdwatchdown
              runbook_url: docs/operations.md#podholdwatchdown
  - interval: 1m
    input_series:
      - {series: 'podhold_overdue_holds{instance="a", node="n1"}', values: '3x3 0 2x30'}
    alert_rule_test:
      - {alertname: PodholdHoldsOverdue, eval_time: 8m, exp_alerts: []}
      - alertname: PodholdHoldsOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, node: n1}
            exp_annotations:
              summary: podhold on n1 cannot remove its finalizers.
              runbook: docs/operations.md#podholdholdsoverdue
              runbook_url: docs/operations.md#podholdholdsoverdue
  - interval: 1m
    input_series:
      - {series: 'podhold_api_requests_total{instance="a"}', values: '0+10x40'}
      - {series: 'podhold_api_errors_total{instance="a", code="403"}', values: '0+2x40'}
      - {series: 'podhold_api_requests_total{instance="b"}', values: '0+10x40'}
      - {series: 'podhold_api_errors_total{instance="b", code="409"}', values: '0+9x40'}
    alert_rule_test:
      - {alertname: PodholdApiErrors, eval_time: 10m, exp_alerts: []}
      - alertname: PodholdApiErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Over a tenth of the API requests of podhold on a fail.
              runbook: docs/operations.md#podholdapierrors
              runbook_url: docs/operations.md#podholdapierrors
  - interval: 1m
    input_series:
      - {series: 'podhold_missed_acks_total{consumer="a"}', values: '0+5x40'}
      - {series: 'podhold_acks_total{consumer="a"}', values: '0x40'}
      - {series: 'podhold_missed_acks_total{consumer="b"}', values: '0+1x40'}
      - {series: 'podhold_acks_total{consumer="b"}', values: '0+50x40'}
    alert_rule_test:
      - {alertname: PodholdConsumerMissing, eval_time: 10m, exp_alerts: []}
      - alertname: PodholdConsumerMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, consumer: a}
            exp_annotations:
              summary: Over a tenth of the holds for a end without its acknowledgement.
              runbook: docs/operations.md#podholdconsumermissing
              runbook_url: docs/operations.md#podholdconsumermissing
  - interval: 1m
    input_series:
      - {series: 'podhold_missed_pods_total', values: '0x15 1x15 2+3x10'}
    alert_rule_test:
      - {alertname: PodholdPodsMissed, eval_time: 25m, exp_alerts: []}
      - alertname: PodholdPodsMissed
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Pods are being deleted before podhold can hold them.
              runbook: docs/operations.md#podholdpodsmissed
              runbook_url: docs/operations.md#podholdpodsmissed
  - interval: 1m
    input_series:
      - {series: 'podhold_stuck_pods{instance="a", namespace="etl", cause="Volume"}', values: '1x40'}
    alert_rule_test:
      - {alertname: PodholdPodsStuck, eval_time: 14m, exp_alerts: []}
      - alertname: PodholdPodsStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: etl, cause: Volume}
            exp_annotations:
              summary: Pods in etl are stuck in Pending with cause Volume.
              runbook: docs/operations.md#podholdpodsstuck
              runbook_url: docs/operations.md#podholdpodsstuck
  - interval: 1m
    input_series:
      - {series: 'podhold_config_valid{instance="a"}', values: '1x5 0x30'}
      - {series: 'podhold_config_valid{instance="b"}', values: '1x40'}
    alert_rule_test:
      - {alertname: PodholdConfigInvalid, eval_time: 9m, exp_alerts: []}
      - alertname: PodholdConfigInvalid
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: podhold's configuration is bad, and any agent that restarts will not come back.
              runbook: docs/operations.md#podholdconfiginvalid
              runbook_url: docs/operations.md#podholdconfiginvalid
  - interval: 1m
    input_series:
      - {series: 'podhold_consumer_refused{node="n1", consumer="a"}', values: '1x20'}
      - {series: 'podhold_consumer_refused{node="n2", consumer="a"}', values: '1x5 0x15'}
    alert_rule_test:
      - {alertname: PodholdConsumerRefused, eval_time: 9m, exp_alerts: []}
      - alertname: PodholdConsumerRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, consumer: a}
            exp_annotations:
              summary: podhold on n1 refuses the requests of a.
              runbook_url: docs/operations.md#podholdconsumerrefused
  - interval: 1m
    input_series:
      - {series: 'podhold_checkpoint_readable{node="n1", consumer="a"}', values: '0x20'}
      - {series: 'podhold_checkpoint_readable{node="n2", consumer="a"}', values: '1x20'}
    alert_rule_test:
      - {alertname: PodholdCheckpointUnreadable, eval_time: 9m, exp_alerts: []}
      - alertname: PodholdCheckpointUnreadable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, consumer: a}
            exp_annotations:
              summary: podhold on n1 cannot read the checkpoint of a.
              runbook_url: docs/operations.md#podholdcheckpointunreadable
  - interval: 4m
    input_series:
      - {series: 'podhold_dry_run{node="n1"}', values: '1x400'}
      - {series: 'podhold_dry_run{node="n2"}', values: '0x400'}
    alert_rule_test:
      - {alertname: PodholdDryRunLeftOn, eval_time: 23h, exp_alerts: []}
      - alertname: PodholdDryRunLeftOn
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: podhold has been a dry run for a day, so it holds no pod.
              runbook_url: docs/operations.md#podholddryrunlefton
  - interval: 1m
    input_series:
      - {series: 'podhold_logs_total{namespace="old", result="lost"}', values: '0x20 1x40'}
      - {series: 'podhold_logs_total{namespace="new", result="lost"}', values: '_x20 1x40'}
      - {series: 'podhold_logs_total{namespace="fine", result="lost"}', values: '0x60'}
      - {series: 'podhold_logs_total{namespace="fine", result="read"}', values: '0+5x60'}
    alert_rule_test:
      - {alertname: PodholdLogsLost, eval_time: 19m, exp_alerts: []}
      - alertname: PodholdLogsLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: old}
            exp_annotations:
              summary: Logs of pods in old were lost.
              runbook_url: docs/operations.md#podholdlogslost
          - exp_labels: {severity: warning, namespace: new}
            exp_annotations:
              summary: Logs of pods in new were lost.
              runbook_url: docs/operations.md#podholdlogslost
      - {alertname: PodholdLogsLost, eval_time: 45m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'podhold_oldest_unread_log_seconds{node="stopped"}', values: '0+60x30'}
      - {series: 'podhold_oldest_unread_log_seconds{node="slow"}', values: '70x30'}
      - {series: 'podhold_log_root_usable{node="stopped"}', values: '0x30'}
      - {series: 'podhold_log_shipper_present{node="stopped"}', values: '1x30'}
      - {series: 'podhold_log_root_usable{node="no-shipper"}', values: '0x30'}
      - {series: 'podhold_log_shipper_present{node="no-shipper"}', values: '0x30'}
    alert_rule_test:
      - {alertname: PodholdShipperStopped, eval_time: 9m, exp_alerts: []}
      - alertname: PodholdShipperStopped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: stopped}
            exp_annotations:
              summary: The log shipper on stopped leaves finished logs unread.
              runbook_url: docs/operations.md#podholdshipperstopped
      - alertname: PodholdLogRootUnusable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: stopped}
            exp_annotations:
              summary: podhold on stopped cannot keep logs.
              runbook_url: docs/operations.md#podholdlogrootunusable
