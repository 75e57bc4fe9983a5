# For promtool test rules. Each alert is silent a minute before it is due, and then fires only for the series that is unwell.
rule_files: [../../../../docs/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="edgectl",instance="a"}', values: 0x70}
      - {series: 'up{job="edgectl",instance="b"}', values: 1x70}
      - {series: 'up{job="node"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlRelayDown, eval_time: 1m}
      - alertname: EdgectlRelayDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: critical, instance: a}
            exp_annotations: {summary: "a cannot be scraped. It is down or held, or the key has ended."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_lead{job="edgectl",instance="a"}', values: 0x70}
      - {series: 'edgectl_lead{job="edgectl",instance="b"}', values: 0x70}
      - {series: 'edgectl_lead{job="edgectl-well",instance="a"}', values: 1x70}
      - {series: 'edgectl_lead{job="edgectl-well",instance="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlNoLead, eval_time: 0m}
      - alertname: EdgectlNoLead
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: critical}
            exp_annotations: {summary: "0 relays lead. See edgectl relay status."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_store_free_bytes{job="edgectl",instance="a"}', values: 2147483648x70}
      - {series: 'edgectl_store_free_bytes{job="edgectl",instance="b"}', values: 9000000000x70}
    alert_rule_test:
      - {alertname: EdgectlStoreNearlyFull, eval_time: 4m}
      - alertname: EdgectlStoreNearlyFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: critical, instance: a}
            exp_annotations: {summary: "The store has 2GiB left. Streams stop taking records at 1GiB."}
  - interval: 1m
    input_series:
      - {series: 'process_open_fds{job="edgectl",instance="a"}', values: 90x70}
      - {series: 'process_open_fds{job="edgectl",instance="b"}', values: 90x70}
      - {series: 'process_max_fds{job="edgectl",instance="a"}', values: 100x70}
      - {series: 'process_max_fds{job="edgectl",instance="b"}', values: 100x70}
      - {series: 'edgectl_build_info{job="edgectl",instance="a",version="1"}', values: 1x70}
    alert_rule_test:
      - {alertname: EdgectlRelayShortOfFiles, eval_time: 4m}
      - alertname: EdgectlRelayShortOfFiles
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, instance: a}
            exp_annotations: {summary: "a uses 90% of the files that it may open."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_bots{job="edgectl",status="offline"}', values: 3x70}
      - {series: 'edgectl_bots{job="edgectl",status="online"}', values: 7x70}
      - {series: 'edgectl_bots{job="edgectl",status="revoked"}', values: 90x70}
      - {series: 'edgectl_bots{job="edgectl-well",status="offline"}', values: 1x70}
      - {series: 'edgectl_bots{job="edgectl-well",status="online"}', values: 9x70}
    alert_rule_test:
      - {alertname: EdgectlManyBotsOffline, eval_time: 14m}
      - alertname: EdgectlManyBotsOffline
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning}
            exp_annotations: {summary: "30% of the bots are offline. See edgectl bots."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_clones{job="edgectl"}', values: 0x4 1x70}
    alert_rule_test:
      - {alertname: EdgectlBotCloned, eval_time: 4m}
      - alertname: EdgectlBotCloned
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning}
            exp_annotations: {summary: "A bot's key is live on two machines. See edgectl bots."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl",kind="read",le="5"}', values: 0+1x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl",kind="read",le="10"}', values: 0+10x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl",kind="read",le="+Inf"}', values: 0+10x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl-well",kind="read",le="5"}', values: 0+9x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl-well",kind="read",le="10"}', values: 0+10x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl-well",kind="read",le="+Inf"}', values: 0+10x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl-well",kind="change",le="5"}', values: 0+1x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl-well",kind="change",le="10"}', values: 0+10x70}
      - {series: 'edgectl_action_duration_seconds_bucket{job="edgectl-well",kind="change",le="+Inf"}', values: 0+10x70}
    alert_rule_test:
      - {alertname: EdgectlActionsSlow, eval_time: 15m}
      - alertname: EdgectlActionsSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning}
            exp_annotations: {summary: "Half of the read-only actions take over 5 seconds. See edgectl runs."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_collector_bots{job="edgectl",collector="a",state="refused"}', values: 2x70}
      - {series: 'edgectl_collector_bots{job="edgectl",collector="a",state="running"}', values: 5x70}
    alert_rule_test:
      - {alertname: EdgectlCollectorFailing, eval_time: 9m}
      - alertname: EdgectlCollectorFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, collector: a, state: refused}
            exp_annotations: {summary: "The collector a is refused on 2 of its bots. See edgectl collectors."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_collector_bots{job="edgectl",collector="a",state="paused"}', values: 1x70}
      - {series: 'edgectl_collector_bots{job="edgectl",collector="b",state="paused"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlCollectorPaused, eval_time: 4m}
      - alertname: EdgectlCollectorPaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: critical, collector: a, state: paused}
            exp_annotations: {summary: "The collector a waits for room on 1 of its bots. See edgectl collectors."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_spool_largest_bytes{job="edgectl",collector="a"}', values: 104857600x70}
      - {series: 'edgectl_spool_largest_bytes{job="edgectl",collector="b"}', values: 5000x70}
    alert_rule_test:
      - {alertname: EdgectlSpoolBacklog, eval_time: 29m}
      - alertname: EdgectlSpoolBacklog
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, collector: a}
            exp_annotations: {summary: "A bot has 100MiB of a to upload. See edgectl collectors."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_ingest_duration_seconds_bucket{job="edgectl",via="upload",le="5"}', values: 0+1x70}
      - {series: 'edgectl_ingest_duration_seconds_bucket{job="edgectl",via="upload",le="10"}', values: 0+10x70}
      - {series: 'edgectl_ingest_duration_seconds_bucket{job="edgectl",via="upload",le="+Inf"}', values: 0+10x70}
      - {series: 'edgectl_ingest_duration_seconds_bucket{job="edgectl",via="publish",le="5"}', values: 0+9x70}
      - {series: 'edgectl_ingest_duration_seconds_bucket{job="edgectl",via="publish",le="10"}', values: 0+10x70}
      - {series: 'edgectl_ingest_duration_seconds_bucket{job="edgectl",via="publish",le="+Inf"}', values: 0+10x70}
    alert_rule_test:
      - {alertname: EdgectlIngestSlow, eval_time: 15m}
      - alertname: EdgectlIngestSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, via: upload}
            exp_annotations: {summary: "Half of the upload requests take over 5 seconds. Check the relay's disk."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_stream_full{job="edgectl",stream="a"}', values: 1x70}
      - {series: 'edgectl_stream_full{job="edgectl",stream="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlStreamFull, eval_time: 4m}
      - alertname: EdgectlStreamFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: critical, stream: a}
            exp_annotations: {summary: "The stream a refuses records. edgectl streams says why."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_stream_gaps_total{job="edgectl",stream="a"}', values: 0x4 1x70}
      - {series: 'edgectl_stream_gaps_total{job="edgectl",stream="b"}', values: 3x70}
      - {series: 'edgectl_stream_lost_records_total{job="edgectl",stream="a"}', values: 0x4 9x70}
      - {series: 'edgectl_stream_lost_records_total{job="edgectl",stream="b"}', values: 3x70}
    alert_rule_test:
      - {alertname: EdgectlDataLost, eval_time: 4m}
      - alertname: EdgectlDataLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, stream: a}
            exp_annotations: {summary: "Data of the stream a vanished before it was read. See edgectl events."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_stream_dead_letters_total{job="edgectl",stream="a"}', values: 0x4 1x70}
      - {series: 'edgectl_stream_dead_letters_total{job="edgectl",stream="b"}', values: 3x70}
    alert_rule_test:
      - {alertname: EdgectlDeadLetters, eval_time: 4m}
      - alertname: EdgectlDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, stream: a}
            exp_annotations: {summary: "The stream a has new dead letters."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_sink_failing{job="edgectl",sink="a"}', values: 1x70}
      - {series: 'edgectl_sink_failing{job="edgectl",sink="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlSinkFailing, eval_time: 9m}
      - alertname: EdgectlSinkFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, sink: a}
            exp_annotations: {summary: "The sink a cannot deliver. edgectl sinks says why."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_sink_lag_records{job="edgectl",sink="a"}', values: 20000+100x70}
      - {series: 'edgectl_sink_lag_records{job="edgectl",sink="b"}', values: 90000-100x70}
      - {series: 'edgectl_sink_lag_records{job="edgectl",sink="c"}', values: 20000+100x70}
      - {series: 'edgectl_sink_failing{job="edgectl",sink="c"}', values: 1x70}
    alert_rule_test:
      - {alertname: EdgectlSinkFallingBehind, eval_time: 30m}
      - alertname: EdgectlSinkFallingBehind
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, sink: a}
            exp_annotations: {summary: "The sink a is slower than what it reads."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_lake_failing{job="edgectl",stream="a"}', values: 1x70}
      - {series: 'edgectl_lake_failing{job="edgectl",stream="b"}', values: 0x70}
      - {series: 'edgectl_lake_pending_age_seconds{job="edgectl",stream="a"}', values: 1000x70}
      - {series: 'edgectl_lake_pending_age_seconds{job="edgectl",stream="b"}', values: 300x70}
    alert_rule_test:
      - {alertname: EdgectlLakeNotWritten, eval_time: 9m}
      - alertname: EdgectlLakeNotWritten
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, stream: a}
            exp_annotations: {summary: "Records of a do not reach the lake. See edgectl lake."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_lake_faulty_files{job="edgectl",stream="a"}', values: 0x4 1x70}
      - {series: 'edgectl_lake_faulty_files{job="edgectl",stream="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlLakeDamaged, eval_time: 4m}
      - alertname: EdgectlLakeDamaged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: critical, stream: a}
            exp_annotations: {summary: "Files of a are damaged or missing. Run edgectl lake check --mend while the stream has their records."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_job_last_run_failed{job="edgectl",name="a"}', values: 0x4 1x70}
      - {series: 'edgectl_job_last_run_failed{job="edgectl",name="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlJobFailed, eval_time: 4m}
      - alertname: EdgectlJobFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, name: a}
            exp_annotations: {summary: "The last run of the job a failed. See edgectl jobs."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_rollout_halted{job="edgectl",rollout="r1",kind="upgrade"}', values: 0x4 1x70}
    alert_rule_test:
      - {alertname: EdgectlRolloutHalted, eval_time: 4m}
      - alertname: EdgectlRolloutHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, rollout: r1, kind: upgrade}
            exp_annotations: {summary: "Failures have halted the upgrade rollout r1. See edgectl rollouts."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_rollout_blocked{job="edgectl",rollout="r1",kind="policy"}', values: 1x70}
      - {series: 'edgectl_rollout_blocked{job="edgectl",rollout="r2",kind="policy"}', values: 0x70}
    alert_rule_test:
      - {alertname: EdgectlRolloutBlocked, eval_time: 59m}
      - alertname: EdgectlRolloutBlocked
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, rollout: r1, kind: policy}
            exp_annotations: {summary: "No bot is able to try the policy rollout r1. See edgectl rollouts."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_deployment_bots{job="edgectl",deployment="a",state="drifted"}', values: 1x70}
      - {series: 'edgectl_deployment_bots{job="edgectl",deployment="a",state="current"}', values: 5x70}
    alert_rule_test:
      - {alertname: EdgectlDeploymentFailing, eval_time: 14m}
      - alertname: EdgectlDeploymentFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, deployment: a, state: drifted}
            exp_annotations: {summary: "The deployment a is drifted on 1 of its bots. See edgectl deployments."}
  - interval: 1m
    input_series:
      - {series: 'edgectl_sink_missed_records_total{job="edgectl",sink="a"}', values: 0x4 1x70}
      - {series: 'edgectl_sink_missed_records_total{job="edgectl",sink="b"}', values: 3x70}
    alert_rule_test:
      - {alertname: EdgectlSinkMissedRecords, eval_time: 4m}
      - alertname: EdgectlSinkMissedRecords
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: edgectl, severity: warning, sink: a}
            exp_annotations: {summary: "Some records will never reach the target of a. See edgectl sinks."}
