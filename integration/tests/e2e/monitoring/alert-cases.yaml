# Cases for `promtool test rules`. Samples are a minute apart, and the clock starts at zero.
#
# Each check lists every alert that fires, so a case also shows that it raises no other. VacateAbsent is left out of
# that list, as most cases have only the series that they are about.
rule_files:
  - ../../../../deploy/helm/vacate/monitoring/alerts.yaml
evaluation_interval: 10s

tests:
  - name: vacate is absent when it is gone for good, not while it restarts
    interval: 1m
    input_series:
      - series: vacate_build_info{job="vacate", pod="a"}
        values: 1x5 stale 1x5 stale
    promql_expr_test:
      - eval_time: 5m
        expr: &absent count by (alertname) (ALERTS{alertstate="firing", alertname="VacateAbsent"})
        exp_samples: []
      - {eval_time: 6m50s, expr: *absent, exp_samples: []}
      - {eval_time: 7m10s, expr: *absent, exp_samples: []}
      - eval_time: 14m
        expr: *absent
        exp_samples: [{labels: '{alertname="VacateAbsent"}', value: 1}]

  - name: a standby's zero is no trouble while the leader polls
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: 0+60x30
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="b"}
        values: 0x30
    promql_expr_test:
      - eval_time: 30m
        expr: &firing count by (alertname, job, action) (ALERTS{alertstate="firing", alertname!="VacateAbsent"})
        exp_samples: []

  - name: a leader that stops polling is noticed, until it polls again
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: 0+60x10 600x9 1260+60x5
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="b"}
        values: 0x30
    promql_expr_test:
      - {eval_time: 11m, expr: *firing, exp_samples: []}
      - eval_time: 11m30s
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateQueueNotPolled", job="vacate"}', value: 1}]
      - {eval_time: 22m, expr: *firing, exp_samples: []}

  - name: a takeover is no trouble
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: 0+60x10 stale
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="b"}
        values: 0x10 660+60x19
    promql_expr_test:
      - {eval_time: 11m20s, expr: *firing, exp_samples: []}
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: a new pod that never polls is noticed
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: _x10 0x10
    promql_expr_test:
      - {eval_time: 10m10s, expr: *firing, exp_samples: []}
      - eval_time: 11m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateQueueNotPolled", job="vacate"}', value: 1}]

  - name: one installation's polls do not cover for another that is gone
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: 0+60x30
      - series: vacate_last_successful_poll_timestamp_seconds{job="other", pod="b"}
        values: 0+60x10 stale
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateQueueNotPolled", job="other"}', value: 1}]

  - name: a node whose metadata service is silent is named, whatever the other nodes' pods see
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a", node="one"}
        values: 0+60x10 600x9 1260+60x5
      - series: events_error_total{job="vacate", pod="a", node="one", event_error_where="SPOT_ITN_MONITOR"}
        values: 0x30
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="b", node="two"}
        values: 0+60x30
      - series: events_error_total{job="vacate", pod="b", node="two", event_error_where="SPOT_ITN_MONITOR"}
        values: 0x30
    promql_expr_test:
      - {eval_time: 12m, expr: *firing, exp_samples: []}
      - eval_time: 13m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateMetadataNotPolled", job="vacate"}', value: 1}]
      - {eval_time: 22m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 13m
        alertname: VacateMetadataNotPolled
        exp_alerts:
          - exp_labels: {job: vacate, pod: a, node: one, severity: warning}
            exp_annotations:
              summary: vacate is not reading a node's metadata service
              description: Interruptions of one go unnoticed. The pod's log says why.
              runbook_url: docs/monitoring.md#vacatemetadatanotpolled

  - name: a DaemonSet that never polls is not taken for a queue's reader
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: 0x10
      - series: events_error_total{job="vacate", pod="a", event_error_where="SPOT_ITN_MONITOR"}
        values: 0x10
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateMetadataNotPolled", job="vacate"}', value: 1}]

  - name: a node that comes and goes is no trouble
    interval: 30s
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: _x10 0 330+30x9 stale
      - series: events_error_total{job="vacate", pod="a", event_error_where="SPOT_ITN_MONITOR"}
        values: _x10 0x10 stale
    promql_expr_test:
      - {eval_time: 5m20s, expr: *firing, exp_samples: []}
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: a DaemonSet's polls do not cover for the queue's reader in the same job
    interval: 1m
    input_series:
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="a"}
        values: 0+60x30
      - series: events_error_total{job="vacate", pod="a", event_error_where="SPOT_ITN_MONITOR"}
        values: 0x30
      - series: vacate_last_successful_poll_timestamp_seconds{job="vacate", pod="b"}
        values: 0+60x10 600x19
      - series: events_error_total{job="vacate", pod="b", event_error_where="SQS_MONITOR"}
        values: 0x30
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateQueueNotPolled", job="vacate"}', value: 1}]

  - name: only a notice over a minute old is late
    interval: 1m
    input_series:
      - series: vacate_notice_age_seconds_count{job="vacate", pod="a"}
        values: 0+2x20 43+2x20
      - series: vacate_notice_age_seconds_bucket{job="vacate", pod="a", le="30.0"}
        values: 0+1x41
      - series: vacate_notice_age_seconds_bucket{job="vacate", pod="a", le="60.0"}
        values: 0+2x41
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 23m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateNoticesLate", job="vacate"}', value: 1}]
      - {eval_time: 40m, expr: *firing, exp_samples: []}

  - name: a backlog that a new pod takes before its first scrape is late
    interval: 1m
    input_series:
      - series: vacate_notice_age_seconds_count{job="vacate", pod="a"}
        values: _x5 4x20
      - series: vacate_notice_age_seconds_bucket{job="vacate", pod="a", le="60.0"}
        values: _x5 1x20
    promql_expr_test:
      - eval_time: 7m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateNoticesLate", job="vacate"}', value: 1}]
      - {eval_time: 23m, expr: *firing, exp_samples: []}

  - name: a drain is at risk when it stays blocked
    interval: 1m
    input_series:
      - series: vacate_drains_at_risk{job="vacate", pod="a"}
        values: 0 0 1 0 0 2 2 2 0
      - series: vacate_drains_at_risk{job="vacate", pod="b"}
        values: 0x8
      - series: vacate_drains_blocked{job="vacate", pod="a"}
        values: 3x8
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - eval_time: 7m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateDrainAtRisk", job="vacate"}', value: 1}]
      - {eval_time: 8m, expr: *firing, exp_samples: []}

  - name: a blocked spot drain is reported at its first scrape
    interval: 1m
    input_series:
      - series: vacate_spot_drains_blocked{job="vacate", pod="a"}
        values: 0 0 1 0
    promql_expr_test:
      - {eval_time: 1m50s, expr: *firing, exp_samples: []}
      - eval_time: 2m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateSpotDrainBlocked", job="vacate"}', value: 1}]
      - {eval_time: 3m, expr: *firing, exp_samples: []}

  - name: killed pods are reported, also those that a new pod counts before its first scrape
    interval: 1m
    input_series:
      - series: vacate_pods_killed_total{job="vacate", pod="a", group="spot"}
        values: 0x20 3x20 stale
      - series: vacate_pods_killed_total{job="vacate", pod="b", group="spot"}
        values: _x45 1x20
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: *firing
        exp_samples: &killed [{labels: '{alertname="VacatePodsKilled", job="vacate"}', value: 1}]
      - {eval_time: 44m, expr: *firing, exp_samples: []}
      - {eval_time: 46m, expr: *firing, exp_samples: *killed}

  - name: each missed deadline is reported for a while
    interval: 1m
    input_series:
      - series: vacate_missed_deadlines_total{job="vacate", pod="a"}
        values: 0x20 1x20 2x5
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateDeadlineMissed", job="vacate"}', value: 1}]
      - {eval_time: 40m, expr: *firing, exp_samples: []}
      - eval_time: 43m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateDeadlineMissed", job="vacate"}', value: 1}]

  - name: a deadline missed before the first scrape is reported, even once the pod is gone
    interval: 1m
    input_series:
      - series: vacate_missed_deadlines_total{job="vacate", pod="a"}
        values: _x5 1 stale
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateDeadlineMissed", job="vacate"}', value: 1}]
      - {eval_time: 22m, expr: *firing, exp_samples: []}

  - name: neither failed scrapes nor a restart bring an old miss back
    interval: 1m
    input_series:
      - series: vacate_missed_deadlines_total{job="vacate", pod="a"}
        values: 1x20 stale _x6 1x20 0x10
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - {eval_time: 40m, expr: *firing, exp_samples: []}
      - {eval_time: 52m, expr: *firing, exp_samples: []}

  - name: a single denial is reported, although its series starts at one
    interval: 1m
    input_series:
      - series: vacate_api_errors_total{job="vacate", pod="a", action="patch nodes", kind="denied"}
        values: _x5 1x30
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateCallsDenied", job="vacate", action="patch nodes"}', value: 1}]
      - {eval_time: 25m, expr: *firing, exp_samples: []}

  - name: denials that go on stay reported
    interval: 1m
    input_series:
      - series: vacate_api_errors_total{job="vacate", pod="a", action="patch nodes", kind="denied"}
        values: 1+1x40
    promql_expr_test:
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateCallsDenied", job="vacate", action="patch nodes"}', value: 1}]

  - name: other failures are not denials
    interval: 1m
    input_series:
      - series: vacate_api_errors_total{job="vacate", pod="a", action="patch nodes", kind="throttled"}
        values: 1+5x20
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: only malformed messages are reported
    interval: 1m
    input_series:
      - series: vacate_notices_total{job="vacate", pod="a", kind="other", outcome="malformed"}
        values: 0x20 1x20
      - series: vacate_notices_total{job="vacate", pod="a", kind="other", outcome="ignored"}
        values: 1+3x40
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateMalformedMessages", job="vacate"}', value: 1}]
      - {eval_time: 40m, expr: *firing, exp_samples: []}

  - name: a malformed message that waited for a new pod is reported
    interval: 1m
    input_series:
      - series: vacate_notices_total{job="vacate", pod="a", kind="other", outcome="malformed"}
        values: _x5 1x20
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateMalformedMessages", job="vacate"}', value: 1}]

  - name: a policy's trouble is reported by its name, once it has lasted
    interval: 1m
    input_series:
      - series: vacate_policy_condition{job="vacate", pod="a", policy="web", type="Halted"}
        values: 1x2 0x6 1x9 0x10
      - series: vacate_policy_condition{job="vacate", pod="a", policy="web", type="Valid"}
        values: 1x30
      - series: vacate_policy_condition{job="vacate", pod="a", policy="web", type="RepairAllowed"}
        values: 1x30
      - series: vacate_policy_condition{job="vacate", pod="a", policy="batch", type="RepairAllowed"}
        values: 0 1x8 0x9 1x10
      - series: vacate_policy_condition{job="vacate", pod="a", policy="batch", type="Halted"}
        values: 0x30
      - series: vacate_policy_condition{job="vacate", pod="a", policy="typo", type="Valid"}
        values: 0x2 1x6 0x9 stale
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: count by (alertname, policy) (ALERTS{alertstate="firing", alertname!="VacateAbsent"})
        exp_samples:
          - {labels: '{alertname="VacateRollHalted", policy="web"}', value: 1}
          - {labels: '{alertname="VacateRepairStopped", policy="batch"}', value: 1}
          - {labels: '{alertname="VacatePolicyInvalid", policy="typo"}', value: 1}
      - {eval_time: 22m, expr: *firing, exp_samples: []}

  - name: a policy reports a stranded instance
    interval: 1m
    input_series:
      - series: vacate_instances_stranded{job="vacate", pod="a"}
        values: 0x10
      - series: vacate_policy_condition{job="vacate", pod="a", policy="web", type="Stranded"}
        values: 1x10
    promql_expr_test:
      - eval_time: 6m
        expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="VacateAbsent"})
        exp_samples: [{labels: '{alertname="VacateInstanceStranded"}', value: 1}]

  - name: an instance is stranded only if it stays so
    interval: 1m
    input_series:
      - series: vacate_instances_stranded{job="vacate", pod="a"}
        values: 1x2 0x6 1x9 0x10
      - series: vacate_instances_stranded{job="vacate", pod="standby"}
        values: 0x30
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacateInstanceStranded", job="vacate"}', value: 1}]
      - {eval_time: 22m, expr: *firing, exp_samples: []}

  - name: pods without room are reported, and those that wait for it are not
    interval: 1m
    input_series:
      - series: vacate_pods_awaiting_room{job="vacate", pod="a"}
        values: 3x40
      - series: vacate_pods_without_room_total{job="vacate", pod="a"}
        values: 0x20 2x20
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="VacatePodsWithoutRoom", job="vacate"}', value: 1}]
      - {eval_time: 40m, expr: *firing, exp_samples: []}

  - name: a lack of capacity is reported only if it lasts
    interval: 1m
    input_series:
      - series: vacate_policy_condition{job="vacate", pod="a", policy="brief", type="CapacityShort"}
        values: 0x9 1x11 0x10
      - series: vacate_policy_condition{job="vacate", pod="a", policy="brief", type="FallbackReady"}
        values: 1x15 0x5 1x10
      - series: vacate_policy_condition{job="vacate", pod="a", policy="short", type="CapacityShort"}
        values: 1x22 0x10
      - series: vacate_policy_condition{job="vacate", pod="a", policy="capped", type="FallbackReady"}
        values: 0x22 1x10
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 21m
        expr: count by (alertname, policy) (ALERTS{alertstate="firing", alertname!="VacateAbsent"})
        exp_samples:
          - {labels: '{alertname="VacateCapacityShort", policy="short"}', value: 1}
          - {labels: '{alertname="VacateFallbackNotReady", policy="capped"}', value: 1}
      - {eval_time: 25m, expr: *firing, exp_samples: []}
