# The times suit syncs that run at least daily. Narrow a rule with {sync="…"} to give a sync its own.
groups:
  - name: rowcall
    rules:
      - alert: RowcallUnreachable
        expr: up{job="rowcall"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Rowcall's API or its store does not answer, so no other alert can fire.

      - alert: RowcallHasNoWorkers
        expr: rowcall_worker_processes == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive. Runs are queued and do not start.

      - alert: RowcallRunFailed
        expr: increase(rowcall_runs_total{status="failed"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A run of {{ $labels.sync }} failed. Find it with `rowcall runs`."

      - alert: RowcallSyncIsStale
        expr: rowcall_last_success_age_seconds > 26 * 3600 < +Inf
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sync }} last succeeded {{ $value | humanizeDuration }} ago."

      - alert: RowcallSyncNeverSucceeded
        expr: rowcall_last_success_age_seconds == +Inf
        for: 26h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sync }} has never succeeded."

      - alert: RowcallRunDoesNotStart
        expr: rowcall_live_run_age_seconds > 600 and on (sync) rowcall_live_runs{status="queued"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A run of {{ $labels.sync }} is still queued. Check the broker and the workers."

      - alert: RowcallDestinationDiffers
        expr: rowcall_verify_differences > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} rows of {{ $labels.sync }} differ. See `rowcall verify {{ $labels.sync }} --keys`."

      - alert: RowcallRowsAreOwed
        expr: rowcall_owed_rows > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sync }} owes {{ $value }} rows. See `rowcall failures --sync {{ $labels.sync }}`."

      - alert: RowcallDeadLettersWait
        expr: rowcall_dead_letters > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sync }} has unreadable input. See `rowcall dead-letters --sync {{ $labels.sync }}`."

      - alert: RowcallInputWasDropped
        expr: increase(rowcall_ingest_poison_total{disposition="dropped"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sync }} dropped input as {{ $labels.reason }}, and kept no copy."

      - alert: RowcallInboxIsNotDraining
        expr: min_over_time(rowcall_inbox_messages[30m]) > 0 and delta(rowcall_inbox_messages[30m]) >= 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The inbox of {{ $labels.sync }} has neither emptied nor shrunk."

      - alert: RowcallReplicationIsBehind
        expr: rowcall_replication_lag_bytes > 5e9 or rowcall_replication_lag_seconds > 6 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sync }} is far behind its source, which keeps its log until the sync has read it."

      - alert: RowcallWorkersKeepDying
        expr: increase(rowcall_expired_leases_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Workers keep going silent during {{ $labels.sync }}. Look for out-of-memory kills."
