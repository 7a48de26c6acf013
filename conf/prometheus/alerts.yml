# Alerts for rowcall, whether its metrics come from /metrics or from `rowcall status --prometheus`.
# Name this file under rule_files in prometheus.yml, and call the scrape job "rowcall".
groups:
  - name: rowcall
    rules:
      - alert: RowcallDown
        expr: up{job="rowcall"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: rowcall on {{ $labels.instance }} does not answer

      # Every problem that `rowcall status --check` knows. The later rules name some of them, and sooner.
      - alert: RowcallJobUnwell
        expr: rowcall_job_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rowcall_job }} is unwell; `rowcall status --check` says why"

      - alert: RowcallAlertsUndelivered
        expr: rowcall_undelivered_alerts > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: rowcall cannot deliver its own alerts; `rowcall status` says why

      - alert: RowcallJobStopped
        expr: rowcall_job_state{state="stopped"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.rowcall_job }} is stopped until `rowcall reset`; `rowcall status` says why"

      - alert: RowcallPollsFailing
        expr: rowcall_job_state{state="failing"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.rowcall_job }} cannot be polled; `rowcall status` says why"

      # Polls that wait for room or hang, or a cron job that no longer runs. A long catch-up is no cause.
      - alert: RowcallPollsStale
        expr: |
          time() - rowcall_next_poll_timestamp_seconds > 600
            unless ignoring (state) rowcall_job_state{state=~"paused|stopped|failing"} == 1
            unless increase(rowcall_events_total[10m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The poll of {{ $labels.rowcall_job }} is overdue

      - alert: RowcallSinkStuck
        expr: rowcall_sink_state{state=~"unreachable|blocked"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} of {{ $labels.rowcall_job }} is {{ $labels.state }}

      - alert: RowcallRunsFailed
        expr: rowcall_failed_runs > 0
        labels: {severity: warning}
        annotations:
          summary: Runs of {{ $labels.rowcall_job }} for {{ $labels.sink }} wait for `rowcall retry` or `rowcall discard`

      - alert: RowcallLagging
        expr: rowcall_lag_seconds > 900 unless ignoring (state) rowcall_job_state{state=~"paused|removed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rowcall_job }} is {{ $value | humanizeDuration }} behind"

      - alert: RowcallBacklogNearlyFull
        expr: rowcall_backlog_bytes / rowcall_max_backlog_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rowcall_job }} has used {{ $value | humanizePercentage }} of max_backlog"
