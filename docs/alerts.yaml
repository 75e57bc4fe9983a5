# Alert rules for Prometheus. List this file under rule_files; monitoring.md has the rest of the setup.
# They take it that each fleet's relays are one scrape job, whose name begins with edgectl.
groups:
  - name: edgectl-relays
    rules:
      - alert: EdgectlRelayDown
        expr: up{job=~"edgectl.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. It is down or held, or the key has ended."
      - alert: EdgectlNoLead
        expr: sum by (job) (edgectl_lead) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} relays lead. See edgectl relay status."
      - alert: EdgectlStoreNearlyFull
        expr: edgectl_store_free_bytes < 3 * 1024 * 1024 * 1024
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store has {{ $value | humanize1024 }}B left. Streams stop taking records at 1GiB."
      - alert: EdgectlRelayShortOfFiles
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) edgectl_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of the files that it may open."

  - name: edgectl-bots
    rules:
      - alert: EdgectlManyBotsOffline
        expr: sum by (job) (edgectl_bots{status="offline"}) / sum by (job) (edgectl_bots{status!="revoked"}) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the bots are offline. See edgectl bots."
      - alert: EdgectlBotCloned
        expr: edgectl_clones > 0
        labels: {severity: warning}
        annotations:
          summary: "A bot's key is live on two machines. See edgectl bots."
      - alert: EdgectlActionsSlow
        expr: histogram_quantile(0.5, sum by (job, le) (rate(edgectl_action_duration_seconds_bucket{kind="read"}[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Half of the read-only actions take over 5 seconds. See edgectl runs."

  - name: edgectl-data
    rules:
      - alert: EdgectlCollectorFailing
        expr: edgectl_collector_bots{state=~"failing|refused"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The collector {{ $labels.collector }} is {{ $labels.state }} on {{ $value }} of its bots. See edgectl collectors."
      - alert: EdgectlCollectorPaused
        expr: edgectl_collector_bots{state="paused"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The collector {{ $labels.collector }} waits for room on {{ $value }} of its bots. See edgectl collectors."
      - alert: EdgectlSpoolBacklog
        expr: edgectl_spool_largest_bytes > 64 * 1024 * 1024
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A bot has {{ $value | humanize1024 }}B of {{ $labels.collector }} to upload. See edgectl collectors."
      - alert: EdgectlIngestSlow
        expr: histogram_quantile(0.5, sum by (job, via, le) (rate(edgectl_ingest_duration_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Half of the {{ $labels.via }} requests take over 5 seconds. Check the relay's disk."
      - alert: EdgectlStreamFull
        expr: edgectl_stream_full == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The stream {{ $labels.stream }} refuses records. edgectl streams says why."
      - alert: EdgectlDataLost
        expr: increase(edgectl_stream_gaps_total[1h]) > 0 or increase(edgectl_stream_lost_records_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Data of the stream {{ $labels.stream }} vanished before it was read. See edgectl events."
      - alert: EdgectlDeadLetters
        expr: increase(edgectl_stream_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The stream {{ $labels.stream }} has new dead letters."
      - alert: EdgectlSinkFailing
        expr: edgectl_sink_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} cannot deliver. edgectl sinks says why."
      - alert: EdgectlSinkFallingBehind
        expr: edgectl_sink_lag_records > 10000 and deriv(edgectl_sink_lag_records[15m]) > 0 unless edgectl_sink_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} is slower than what it reads."
      - alert: EdgectlSinkMissedRecords
        expr: increase(edgectl_sink_missed_records_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some records will never reach the target of {{ $labels.sink }}. See edgectl sinks."
      - alert: EdgectlLakeNotWritten
        expr: edgectl_lake_failing == 1 or edgectl_lake_pending_age_seconds > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.stream }} do not reach the lake. See edgectl lake."
      - alert: EdgectlLakeDamaged
        expr: edgectl_lake_faulty_files > 0
        labels: {severity: critical}
        annotations:
          summary: "Files of {{ $labels.stream }} are damaged or missing. Run edgectl lake check --mend while the stream has their records."

  - name: edgectl-work
    rules:
      - alert: EdgectlJobFailed
        expr: edgectl_job_last_run_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The last run of the job {{ $labels.name }} failed. See edgectl jobs."
      - alert: EdgectlRolloutHalted
        expr: edgectl_rollout_halted == 1
        labels: {severity: warning}
        annotations:
          summary: "Failures have halted the {{ $labels.kind }} rollout {{ $labels.rollout }}. See edgectl rollouts."
      - alert: EdgectlRolloutBlocked
        expr: edgectl_rollout_blocked == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No bot is able to try the {{ $labels.kind }} rollout {{ $labels.rollout }}. See edgectl rollouts."
      - alert: EdgectlDeploymentFailing
        expr: edgectl_deployment_bots{state=~"drifted|rolled-back|refused"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The deployment {{ $labels.deployment }} is {{ $labels.state }} on {{ $value }} of its bots. See edgectl deployments."
