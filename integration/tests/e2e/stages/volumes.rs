//! A terminate hook waits for the evicted pods' volumes to detach.

use std::time::Duration;

use vacate_sandbox::{Result, Sandbox, messages};

use super::{
    storage::{add_node_with_volume, attach, detach, mount},
    support::{
        A_WHILE, assert_warned_once, backdate_record, calls, controller, events, expect_named, scale_in_late,
        wait_event,
    },
};

#[tokio::test]
async fn a_hook_waits_for_the_volumes_of_evicted_pods_and_no_others() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    attach(&sandbox, "agent", &node).await?;
    sandbox.add_daemon_pod("agent", &node).spec(mount("agent")).await?;
    add_node_with_volume(&sandbox, "bystander").await?;
    let vacate = controller(&sandbox, &[]).start().await?;

    sandbox.aws.scale_in(&node.instance);
    expect_named(&sandbox, &vacate, &node, "volume pv-db to detach").await?;
    sandbox.expect_hook_held(&node, A_WHILE).await?;

    detach(&sandbox, "db").await?;
    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["db"]);
    Ok(())
}

#[tokio::test]
async fn a_volume_that_is_already_off_is_not_reported_as_a_wait() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    detach(&sandbox, "db").await?;
    let vacate = controller(&sandbox, &[]).start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert!(calls(&vacate, "list volumeattachments").await? > 0);
    vacate.terminate().await?;
    assert_eq!(events(&sandbox, &node, "DrainBlocked").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_stuck_volume_is_given_up_at_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    let _vacate = controller(&sandbox, &["--volume-timeout=3s"]).start().await?;

    let began = sandbox.journal.now();
    sandbox.aws.scale_in(&node.instance);

    assert!(sandbox.wait_hook_completed(&node).await?.at >= began + Duration::from_secs(3));
    wait_event(&sandbox, &node, "WaitTimedOut", "volume").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_stuck_volume_is_given_up_in_time_to_complete_the_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    let _vacate = controller(&sandbox, &["--complete-lifecycle-action-delay-seconds=60"]).start().await?;

    // With the delay and the margin of 5 s, this leaves 7 s of the hook's 300 s.
    scale_in_late(&sandbox, &node, 228);

    wait_event(&sandbox, &node, "WaitTimedOut", "volume").await
}

#[tokio::test]
async fn a_new_process_goes_on_waiting_for_volumes_and_does_not_renew_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (recent, stuck) = (add_node_with_volume(&sandbox, "a").await?, add_node_with_volume(&sandbox, "b").await?);
    sandbox.add_daemon_pod("agent", &stuck).await?;
    let first = controller(&sandbox, &[]).start().await?;
    for node in [&recent, &stuck] {
        sandbox.aws.scale_in(&node.instance);
        sandbox.wait_blocked(node, "to detach").await?;
    }

    first.kill();
    sandbox.aws.expire_messages();
    backdate_record(&sandbox, &stuck, Duration::from_mins(2)).await?;
    let _second = controller(&sandbox, &[]).start().await?;

    sandbox.expect_vacated(&stuck).await?;
    sandbox.expect_hook_held(&recent, A_WHILE).await?;
    detach(&sandbox, "a").await?;
    sandbox.expect_vacated(&recent).await
}

#[tokio::test]
async fn a_hook_for_a_node_that_was_drained_long_ago_reports_no_timeout() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    let first = controller(&sandbox, &[]).start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.expect_vacated(&node).await?;
    assert_eq!(calls(&first, "list volumeattachments").await?, 0, "without a hook there is nothing to hold");
    first.terminate().await?;
    detach(&sandbox, "db").await?;
    backdate_record(&sandbox, &node, Duration::from_mins(10)).await?;

    let second = controller(&sandbox, &[]).start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.expect_vacated(&node).await?;

    second.terminate().await?;
    assert_eq!(events(&sandbox, &node, "WaitTimedOut").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_hook_does_not_wait_for_volumes_that_may_not_be_listed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = [add_node_with_volume(&sandbox, "a").await?, add_node_with_volume(&sandbox, "b").await?];
    sandbox.revoke("volumeattachments", "list").await?;
    let vacate = controller(&sandbox, &[]).start().await?;

    for node in &nodes {
        sandbox.aws.scale_in(&node.instance);
        sandbox.expect_vacated(node).await?;
    }
    assert_warned_once(&vacate, "list volumeattachments");
    Ok(())
}
