//! A pod that a budget holds is stopped cleanly before its instance is lost.

use std::time::Duration;

use jiff::Timestamp;
use vacate_sandbox::{Budget, Result, Sandbox, Worker, messages};

use super::support::{
    assert_warned_once, backdate_record, calls, controller, expect_named, expect_running, scale_in_late, wait_deleted,
    wait_event, warn_late,
};

const FLAG: &str = "--stop-pods-before-deadline";

/// Adds a Node with one pod, whose budget allows no eviction.
async fn add_blocked_node(sandbox: &Sandbox, pod: &str, grace_seconds: i64) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    sandbox.add_pod(pod, &node).grace_seconds(grace_seconds).await?;
    sandbox.add_budget(pod, Budget::MinAvailable(1)).await?;
    Ok(node)
}

#[tokio::test]
async fn a_budget_that_relents_in_time_is_never_overridden() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_blocked_node(&sandbox, "db", 5).await?;
    let vacate = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.aws.send(messages::spot(&node.instance));
    expect_named(&sandbox, &vacate, &node, "pod default/db: The disruption budget db").await?;
    sandbox.remove_budget("db").await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["db"]);
    assert_eq!(calls(&vacate, "delete pods").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_held_pod_is_deleted_at_the_last_moment_counted_from_the_event() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (brief, long) = (add_blocked_node(&sandbox, "db", 20).await?, add_blocked_node(&sandbox, "batch", 3600).await?);
    let _vacate = controller(&sandbox, &[FLAG]).start().await?;

    // With the margin of 5 s, a grace period of 20 s is due 95 s after the event. One of an hour gets half the
    // warning, and is due after 55 s. An event's time is cut to whole seconds, so each has at least 3 s to go.
    let earliest = warn_late(&sandbox, &brief, 91) + Duration::from_secs(3);
    warn_late(&sandbox, &long, 51);

    for (node, pod, graces) in [(&brief, "db", 10..=20), (&long, "batch", 45..=63)] {
        let (at, grace) = wait_deleted(&sandbox, pod).await?;
        assert!(at >= earliest, "{pod} was deleted while its budget could still have relented");
        assert!(graces.contains(&grace), "{pod} was given {grace} s");
        wait_event(&sandbox, node, "PodStopped", pod).await?;
        sandbox.expect_vacated(node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_budget_is_not_overridden_for_a_loss_that_may_not_come() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (at_risk, due) = (add_blocked_node(&sandbox, "a", 30).await?, add_blocked_node(&sandbox, "b", 30).await?);
    let _vacate = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.aws.send(messages::rebalance(&at_risk.instance).aged(Duration::from_mins(10)));
    let start = Timestamp::now() + Duration::from_secs(2);
    sandbox.aws.send(messages::health(&[&due.instance], "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", start));
    sandbox.wait_blocked(&at_risk, "budget").await?;
    sandbox.wait_blocked(&due, "budget").await?;
    expect_running(&sandbox, &["a", "b"]).await?;

    warn_late(&sandbox, &at_risk, 100);
    wait_deleted(&sandbox, "a").await?;
    assert_eq!(sandbox.journal.deleted(), ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_budget_is_not_overridden_long_after_the_deadline() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_blocked_node(&sandbox, "db", 30).await?;
    let _vacate = controller(&sandbox, &[FLAG]).start().await?;

    warn_late(&sandbox, &node, 180);

    sandbox.wait_blocked(&node, "budget").await?;
    expect_running(&sandbox, &["db"]).await
}

#[tokio::test]
async fn a_budget_is_not_overridden_by_default() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_blocked_node(&sandbox, "db", 30).await?;
    let _vacate = controller(&sandbox, &[]).start().await?;

    warn_late(&sandbox, &node, 110);

    sandbox.wait_blocked(&node, "budget").await?;
    expect_running(&sandbox, &["db"]).await
}

#[tokio::test]
async fn without_heartbeats_a_hooks_deadline_is_its_timeout() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (early, late) = (add_blocked_node(&sandbox, "a", 30).await?, add_blocked_node(&sandbox, "b", 30).await?);
    let _vacate = controller(&sandbox, &[FLAG]).start().await?;

    scale_in_late(&sandbox, &early, 180);
    scale_in_late(&sandbox, &late, 265);

    wait_deleted(&sandbox, "b").await?;
    sandbox.expect_vacated(&late).await?;
    sandbox.wait_blocked(&early, "budget").await?;
    expect_running(&sandbox, &["a"]).await
}

#[tokio::test]
async fn heartbeats_put_off_a_hooks_deadline_until_they_end() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (early, late) = (add_blocked_node(&sandbox, "a", 30).await?, add_blocked_node(&sandbox, "b", 30).await?);
    let _vacate = controller(&sandbox, &[FLAG, "--heartbeat-interval=30", "--heartbeat-until=600"]).start().await?;

    // The last heartbeat is at 570 s, so the hook expires at 870 s.
    scale_in_late(&sandbox, &early, 290);
    scale_in_late(&sandbox, &late, 835);

    wait_deleted(&sandbox, "b").await?;
    sandbox.expect_vacated(&late).await?;
    sandbox.wait_blocked(&early, "budget").await?;
    expect_running(&sandbox, &["a"]).await
}

#[tokio::test]
async fn a_new_process_keeps_the_deadline_without_the_message() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (early, late) = (add_blocked_node(&sandbox, "a", 5).await?, add_blocked_node(&sandbox, "b", 5).await?);
    let first = controller(&sandbox, &[FLAG]).start().await?;
    for node in [&early, &late] {
        sandbox.aws.send(messages::spot(&node.instance));
        sandbox.wait_blocked(node, "budget").await?;
    }

    first.kill();
    sandbox.aws.expire_messages();
    backdate_record(&sandbox, &late, Duration::from_secs(108)).await?;
    let _second = controller(&sandbox, &[FLAG]).start().await?;

    wait_deleted(&sandbox, "b").await?;
    expect_running(&sandbox, &["a"]).await
}

#[tokio::test]
async fn a_pod_that_may_not_be_deleted_is_still_evicted_once_its_budget_relents() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_blocked_node(&sandbox, "db", 30).await?;
    sandbox.revoke("pods", "delete").await?;
    let vacate = controller(&sandbox, &[FLAG]).start().await?;

    warn_late(&sandbox, &node, 90);
    sandbox.eventually("it has tried twice", async || Ok(calls(&vacate, "delete pods").await? >= 2)).await?;
    sandbox.remove_budget("db").await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["db"]);
    assert_warned_once(&vacate, "delete pods");
    Ok(())
}
