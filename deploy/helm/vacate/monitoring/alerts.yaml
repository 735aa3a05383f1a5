# Prometheus rules for vacate. Each `runbook_url` leads to the alert's entry in the docs. The chart puts
# `prometheusRule.runbookUrl` in place of the page's path.
#
# One installation is one (cluster, namespace, job), whichever of those labels exist.
#
# Only a pod in IMDS mode has the error counter of SPOT_ITN_MONITOR, from its start, so that tells the modes apart.
#
# `increase` misses what a counter counted before its first scrape, and a new pod may meet trouble at once. So each
# alert on a counter has a second half, for series that are above zero and did not exist before the window.
groups:
  - name: vacate
    # A spot warning gives two minutes, of which the scrape and Alertmanager take their share.
    interval: 10s
    rules:
      - alert: VacateAbsent
        expr: absent(vacate_build_info)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Prometheus sees no vacate
          description: No replica has been scraped for a minute. If none runs, no node is being drained.
          runbook_url: docs/monitoring.md#vacateabsent

      # The latest poll by any replica, past or present: standbys and new pods report 0.
      - alert: VacateQueueNotPolled
        expr: |
          time() - max by (cluster, namespace, job) (
            max_over_time(vacate_last_successful_poll_timestamp_seconds[1h])
            unless on (cluster, namespace, job, instance, pod)
              max_over_time(events_error_total{event_error_where="SPOT_ITN_MONITOR"}[1h])
          ) > 60
        for: 20s
        labels:
          severity: critical
        annotations:
          summary: vacate is not reading its queue
          description: No replica has polled the queue for over a minute, so interruptions go unnoticed.
          runbook_url: docs/monitoring.md#vacatequeuenotpolled

      # No pod covers for another, and one that has gone with its node is no trouble. The wait outlasts a new pod's 0.
      - alert: VacateMetadataNotPolled
        expr: |
          time() - vacate_last_successful_poll_timestamp_seconds > 60
          and on (cluster, namespace, job, instance, pod) events_error_total{event_error_where="SPOT_ITN_MONITOR"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: vacate is not reading a node's metadata service
          description: "Interruptions of {{ or $labels.node $labels.instance }} go unnoticed. The pod's log says why."
          runbook_url: docs/monitoring.md#vacatemetadatanotpolled

      - record: vacate:late_notices:total
        expr: vacate_notice_age_seconds_count - ignoring (le) vacate_notice_age_seconds_bucket{le=~"60|60.0"}

      - alert: VacateNoticesLate
        expr: |
          sum by (cluster, namespace, job) (
            increase(vacate:late_notices:total[15m]) > 0
            or max_over_time(vacate:late_notices:total[15m]) > 0
              unless max_over_time(vacate:late_notices:total[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Notices reach vacate late
          description: A notice was over a minute old when vacate accepted it. A spot warning gives two.
          runbook_url: docs/monitoring.md#vacatenoticeslate

      # The controller itself leaves out the first 20 seconds, so no further scrape is waited for.
      - alert: VacateSpotDrainBlocked
        expr: max by (cluster, namespace, job) (vacate_spot_drains_blocked) > 0
        labels:
          severity: critical
        annotations:
          summary: A spot node is about to be lost with pods on it
          description: "Blocked drains of interrupted nodes: {{ $value }}. `vacate status` names what holds them."
          runbook_url: docs/monitoring.md#vacatespotdrainblocked

      - alert: VacateDrainAtRisk
        expr: max by (cluster, namespace, job) (vacate_drains_at_risk) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A drain is blocked near its deadline
          description: "Blocked drains with under 10 minutes left: {{ $value }}. `vacate status` names what holds them."
          runbook_url: docs/monitoring.md#vacatedrainatrisk

      - alert: VacateDeadlineMissed
        expr: |
          sum by (cluster, namespace, job) (
            increase(vacate_missed_deadlines_total[15m]) > 0
            or max_over_time(vacate_missed_deadlines_total[15m]) > 0
              unless max_over_time(vacate_missed_deadlines_total[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A node was not drained in time
          description: A node still had pods at its deadline, and they may have been killed without warning.
          runbook_url: docs/monitoring.md#vacatedeadlinemissed

      - alert: VacatePodsKilled
        expr: |
          sum by (cluster, namespace, job) (
            increase(vacate_pods_killed_total[15m]) > 0
            or max_over_time(vacate_pods_killed_total[15m]) > 0
              unless max_over_time(vacate_pods_killed_total[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Pods were killed with their instance
          description: An instance went away before its pods had stopped. `vacate history` names them, and what held them.
          runbook_url: docs/monitoring.md#vacatepodskilled

      - alert: VacateCallsDenied
        expr: |
          sum by (cluster, namespace, job, action) (
            increase(vacate_api_errors_total{kind="denied"}[15m]) > 0
            or max_over_time(vacate_api_errors_total{kind="denied"}[15m]) > 0
              unless max_over_time(vacate_api_errors_total{kind="denied"}[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: vacate lacks a permission
          description: "`{{ $labels.action }}` was denied, so what needs it does not work."
          runbook_url: docs/monitoring.md#vacatecallsdenied

      - alert: VacateMalformedMessages
        expr: |
          sum by (cluster, namespace, job) (
            increase(vacate_notices_total{outcome="malformed"}[15m]) > 0
            or max_over_time(vacate_notices_total{outcome="malformed"}[15m]) > 0
              unless max_over_time(vacate_notices_total{outcome="malformed"}[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: vacate cannot read some messages
          description: The queue has messages that vacate does not understand. Any notice in them is not acted on.
          runbook_url: docs/monitoring.md#vacatemalformedmessages

      - alert: VacateRollHalted
        expr: max by (cluster, namespace, job, policy) (vacate_policy_condition{type="Halted"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A roll has halted
          description: "Policy {{ $labels.policy }} starts on no more nodes. `vacate status` names the step that is overdue."
          runbook_url: docs/monitoring.md#vacaterollhalted

      - alert: VacateRepairStopped
        expr: max by (cluster, namespace, job, policy) (vacate_policy_condition{type="RepairAllowed"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Unhealthy nodes are not being repaired
          description: "Policy {{ $labels.policy }} holds repairs back. `vacate status` says why."
          runbook_url: docs/monitoring.md#vacaterepairstopped

      - alert: VacatePolicyInvalid
        expr: max by (cluster, namespace, job, policy) (vacate_policy_condition{type="Valid"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A disruption policy is invalid
          description: "Policy {{ $labels.policy }} permits nothing, so its nodes are neither repaired nor replaced."
          runbook_url: docs/monitoring.md#vacatepolicyinvalid

      - alert: VacateInstanceStranded
        expr: |
          max by (cluster, namespace, job) (vacate_instances_stranded or vacate_policy_condition{type="Stranded"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An instance is stranded
          description: "An instance stays in Standby, or is retained by its group. `vacate status` names it."
          runbook_url: docs/monitoring.md#vacateinstancestranded

      - alert: VacatePodsWithoutRoom
        expr: |
          sum by (cluster, namespace, job) (
            increase(vacate_pods_without_room_total[15m]) > 0
            or max_over_time(vacate_pods_without_room_total[15m]) > 0
              unless max_over_time(vacate_pods_without_room_total[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: Pods were evicted with nowhere to go
          description: Despite waitForRoom, pods left a node before another had room for them. The NoRoom Event says why.
          runbook_url: docs/monitoring.md#vacatepodswithoutroom

      # A shortage that the group's own retries soon end needs nobody.
      - alert: VacateCapacityShort
        expr: max by (cluster, namespace, job, policy) (vacate_policy_condition{type="CapacityShort"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A group cannot reach its desired capacity
          description: "A group of policy {{ $labels.policy }} has been short for 15 minutes. `vacate status` says why."
          runbook_url: docs/monitoring.md#vacatecapacityshort

      # One failed launch clears after 3 minutes.
      - alert: VacateFallbackNotReady
        expr: max by (cluster, namespace, job, policy) (vacate_policy_condition{type="FallbackReady"}) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A fallback may not be able to launch
          description: "Policy {{ $labels.policy }} cannot rely on its fallback groups. `vacate status` says why."
          runbook_url: docs/monitoring.md#vacatefallbacknotready
