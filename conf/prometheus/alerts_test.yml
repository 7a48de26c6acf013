# promtool test rules conf/prometheus/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="rowcall", instance="h"}', values: 1 0 0 1 0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: RowcallDown}
      - eval_time: 10m
        alertname: RowcallDown
        exp_alerts:
          - exp_labels: {severity: critical, job: rowcall, instance: h}
            exp_annotations: {summary: 'rowcall on h does not answer'}

  - name: an unwell job and undelivered alerts, if they last
    interval: 1m
    input_series:
      - {series: 'rowcall_job_healthy{rowcall_job="a"}', values: 1 0x20}
      - {series: 'rowcall_job_healthy{rowcall_job="blip"}', values: 1 0 0 1x18}
      - {series: rowcall_undelivered_alerts, values: 0 1x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: RowcallJobUnwell}
      - eval_time: 16m
        alertname: RowcallJobUnwell
        exp_alerts:
          - exp_labels: {severity: warning, rowcall_job: a}
            exp_annotations: {summary: 'a is unwell; `rowcall status --check` says why'}
      - {eval_time: 15m, alertname: RowcallAlertsUndelivered}
      - eval_time: 16m
        alertname: RowcallAlertsUndelivered
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 'rowcall cannot deliver its own alerts; `rowcall status` says why'}

  - name: a stopped job alerts at once, and a failing one if it lasts
    interval: 1m
    input_series:
      - {series: 'rowcall_job_state{rowcall_job="a", state="stopped"}', values: 0 1x10}
      - {series: 'rowcall_job_state{rowcall_job="b", state="failing"}', values: 0 1x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: RowcallJobStopped}
      - eval_time: 1m
        alertname: RowcallJobStopped
        exp_alerts:
          - exp_labels: {severity: critical, rowcall_job: a, state: stopped}
            exp_annotations: {summary: 'a is stopped until `rowcall reset`; `rowcall status` says why'}
      - {eval_time: 5m, alertname: RowcallPollsFailing}
      - eval_time: 6m
        alertname: RowcallPollsFailing
        exp_alerts:
          - exp_labels: {severity: critical, rowcall_job: b, state: failing}
            exp_annotations: {summary: 'b cannot be polled; `rowcall status` says why'}

  - name: polls are stale unless the job is paused, catching up or not yet due
    interval: 1m
    input_series:
      - {series: 'rowcall_next_poll_timestamp_seconds{rowcall_job="a"}', values: 60x30}
      - {series: 'rowcall_job_state{rowcall_job="a", state="paused"}', values: 0x30}
      - {series: 'rowcall_events_total{rowcall_job="a"}', values: 5x30}
      - {series: 'rowcall_next_poll_timestamp_seconds{rowcall_job="paused"}', values: 60x30}
      - {series: 'rowcall_job_state{rowcall_job="paused", state="paused"}', values: 1x30}
      - {series: 'rowcall_next_poll_timestamp_seconds{rowcall_job="backfill"}', values: 60x30}
      - {series: 'rowcall_events_total{rowcall_job="backfill"}', values: 0+1000x30}
      - {series: 'rowcall_next_poll_timestamp_seconds{rowcall_job="daily"}', values: 86400x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: RowcallPollsStale}
      - eval_time: 20m
        alertname: RowcallPollsStale
        exp_alerts:
          - exp_labels: {severity: critical, rowcall_job: a}
            exp_annotations: {summary: 'The poll of a is overdue'}

  - name: sinks that are stuck or have failed runs
    interval: 1m
    input_series:
      - {series: 'rowcall_sink_state{rowcall_job="a", sink="s", state="unreachable"}', values: 1x15}
      - {series: 'rowcall_sink_state{rowcall_job="a", sink="t", state="ok"}', values: 1x15}
      - {series: 'rowcall_failed_runs{rowcall_job="a", sink="t"}', values: 0 2 0}
    alert_rule_test:
      - {eval_time: 9m, alertname: RowcallSinkStuck}
      - eval_time: 10m
        alertname: RowcallSinkStuck
        exp_alerts:
          - exp_labels: {severity: warning, rowcall_job: a, sink: s, state: unreachable}
            exp_annotations: {summary: 'Sink s of a is unreachable'}
      - eval_time: 1m
        alertname: RowcallRunsFailed
        exp_alerts:
          - exp_labels: {severity: warning, rowcall_job: a, sink: t}
            exp_annotations: {summary: 'Runs of a for t wait for `rowcall retry` or `rowcall discard`'}
      - {eval_time: 2m, alertname: RowcallRunsFailed}

  - name: lag and backlog
    interval: 1m
    input_series:
      - {series: 'rowcall_lag_seconds{rowcall_job="a"}', values: 0+60x30}
      - {series: 'rowcall_lag_seconds{rowcall_job="paused"}', values: 0+60x30}
      - {series: 'rowcall_job_state{rowcall_job="paused", state="paused"}', values: 1x30}
      - {series: 'rowcall_backlog_bytes{rowcall_job="a"}', values: 10x4 90x25}
      - {series: 'rowcall_max_backlog_bytes{rowcall_job="a"}', values: 100x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: RowcallLagging}
      - eval_time: 25m
        alertname: RowcallLagging
        exp_alerts:
          - exp_labels: {severity: warning, rowcall_job: a}
            exp_annotations: {summary: 'a is 25m 0s behind'}
      - {eval_time: 15m, alertname: RowcallBacklogNearlyFull}
      - eval_time: 25m
        alertname: RowcallBacklogNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, rowcall_job: a}
            exp_annotations: {summary: 'a has used 90% of max_backlog'}
