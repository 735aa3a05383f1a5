//! Launch hooks and warm pools.

use vacate_sandbox::{Event, Health, Result, Sandbox, aws::Transition, messages};

use super::support::{expect_hook_waits, node_with_pod, wait_instances_known, wait_log, wait_notices};

#[tokio::test]
async fn a_launch_hook_is_completed_once_its_node_is_ready() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().start().await?;
    // The first of its group, so that nothing but its Node shows whose it is.
    let node = sandbox.add_node().without_node().await?;

    let action = sandbox.aws.announce_lifecycle(&node.instance, Transition::Launch);
    sandbox.aws.send(messages::hook_direct(&action));
    sandbox.aws.send(messages::hook_direct(&action).via_sns());
    wait_log(&sandbox, &vacate, "kind=launch-hook").await?;
    sandbox.join(&node.instance).health(Health::NotReady).await?;
    expect_hook_waits(&sandbox, &node).await?;
    sandbox.set_health(&node, Health::Ready).await?;

    wait_notices(&sandbox, &vacate, "launched", 3).await?;
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.completed_hooks(&node.instance), ["join"]);
    assert_eq!(sandbox.aws.instance(&node.instance).lifecycle_state, "InService");
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::NodeCordoned { .. })), 0);
    Ok(())
}

#[tokio::test]
async fn this_clusters_warm_pool_waits_for_no_node_and_anothers_is_left_alone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let warm = sandbox.add_node().without_node().await?;
    let foreign = sandbox.add_node().without_node().group("green").await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;

    sandbox.aws.announce_lifecycle(&warm.instance, Transition::LaunchToWarmPool);
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.aws.instance(&warm.instance).lifecycle_state, "Warmed:Stopped");

    sandbox.aws.announce_lifecycle(&warm.instance, Transition::TerminateFromWarmPool);
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.completed_hooks(&warm.instance), ["drain", "join"]);

    sandbox.aws.announce_lifecycle(&foreign.instance, Transition::LaunchToWarmPool);
    wait_notices(&sandbox, &vacate, "unclaimed", 1).await?;
    sandbox.expect_untouched(&foreign).await
}

#[tokio::test]
async fn a_node_is_drained_for_each_trip_to_the_warm_pool_and_restored_in_between() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "first").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.announce_lifecycle(&node.instance, Transition::TerminateToWarmPool);
    sandbox.expect_vacated(&node).await?;
    sandbox.set_health(&node, Health::NotReady).await?;

    sandbox.aws.announce_lifecycle(&node.instance, Transition::LaunchFromWarmPool);
    expect_hook_waits(&sandbox, &node).await?;
    sandbox.reboot(&node).await?;
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.completed_hooks(&node.instance), ["drain", "join"]);
    assert!(!sandbox.is_cordoned(&node).await?);

    sandbox.add_pod("second", &node).await?;
    sandbox.aws.announce_lifecycle(&node.instance, Transition::TerminateToWarmPool);
    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["first", "second"]);
    Ok(())
}
