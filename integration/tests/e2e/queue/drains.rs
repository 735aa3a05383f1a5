//! Drains that are late, cut short, refused or made to wait.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::DeleteParams;
use serde_json::json;
use vacate_sandbox::{Result, Sandbox, messages};

use super::support::{expect_hook_waits, node_with_pod, node_with_protected_pod, wait_log, wait_metric, wait_notices};

#[tokio::test]
async fn an_overdue_drain_is_reported_and_goes_on() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env("NODE_TERMINATION_GRACE_PERIOD", "1").start().await?;

    sandbox.aws.scale_in(&node.instance);
    wait_log(&sandbox, &vacate, "the drain is overdue").await?;
    expect_hook_waits(&sandbox, &node).await?;
    sandbox.remove_budget("db").await?;

    sandbox.expect_vacated(&node).await?;
    let metrics = vacate.metrics().await?;
    let count = |outcome| metrics.count("vacate_node_outcomes_total", &[("outcome", outcome)]);
    assert_eq!(["overdue", "drained", "missed"].map(count), [1, 1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_missed_deadline_overrides_no_budget_and_the_drain_ends_with_the_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.aws.send(messages::capacity_reservation(&node.instance, Timestamp::now() + Duration::from_secs(4)));
    wait_log(&sandbox, &vacate, "time ran out while waiting for pod default/db").await?;
    assert_eq!(sandbox.aws.queue_len(), 2);

    sandbox.aws.expire_hooks(&node.instance);
    sandbox.aws.send(messages::state_change(&node.instance, "terminated"));
    wait_notices(&sandbox, &vacate, "lost", 3).await?;
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.pods_left(&node).await?, ["db"]);
    assert_eq!(vacate.metrics().await?.count("vacate_missed_deadlines_total", &[]), 1);
    Ok(())
}

#[tokio::test]
async fn a_node_that_vanishes_with_its_pods_during_its_drain_has_its_hook_answered() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.remove_node(&node).await?;
    sandbox.pods().delete("db", &DeleteParams::default().grace_period(0)).await?;

    sandbox.wait_hook_completed(&node).await?;
    sandbox.wait_queue_empty().await?;
    assert_eq!(vacate.metrics().await?.count("vacate_drains_in_progress", &[]), 0);
    Ok(())
}

#[tokio::test]
async fn urgent_work_does_not_queue_behind_patient_work() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let busy = node_with_protected_pod(&sandbox, "db").await?;
    let patient = node_with_pod(&sandbox, "patient").await?;
    let tightened = node_with_pod(&sandbox, "tightened").await?;
    let urgent = node_with_pod(&sandbox, "urgent").await?;
    let _vacate = sandbox.controller().env("WORKERS", "1").start().await?;
    sandbox.aws.send(messages::rebalance(&busy.instance));
    sandbox.wait_blocked(&busy, "db").await?;
    for node in [&patient, &tightened] {
        sandbox.aws.send(messages::rebalance(&node.instance));
        sandbox.wait_blocked(node, "a free worker").await?;
        assert!(sandbox.is_cordoned(node).await?);
    }

    sandbox.aws.scale_in(&urgent.instance);
    sandbox.aws.send(messages::spot(&tightened.instance));

    sandbox.expect_vacated(&urgent).await?;
    sandbox.expect_vacated(&tightened).await?;
    assert_eq!(sandbox.journal.evicted(), ["tightened", "urgent"]);
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&patient).await
}

#[tokio::test]
async fn a_refused_request_is_named_and_never_taken_for_success() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let needs = [("nodes", "patch"), ("pods", "list"), ("pods/eviction", "create")];
    for (resource, verb) in needs {
        sandbox.revoke(resource, verb).await?;
    }
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    for (resource, verb) in needs {
        let action = format!("{verb} {resource}");
        wait_metric(&sandbox, &vacate, "vacate_api_errors_total", &[("action", &action), ("kind", "denied")], 2)
            .await?;
        wait_log(&sandbox, &vacate, &format!("{action} is denied")).await?;
        assert_eq!((sandbox.aws.pending_actions(&node.instance).len(), sandbox.aws.queue_len()), (1, 1));
        assert_eq!(sandbox.pods_left(&node).await?, ["web"]);
        sandbox.grant("", resource, &[verb]).await?;
    }
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_node_that_is_uncordoned_during_its_drain_is_cordoned_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.patch_node(&node, json!({"spec": {"unschedulable": null}})).await?;

    sandbox.wait_cordoned(&node).await?;
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&node).await
}
