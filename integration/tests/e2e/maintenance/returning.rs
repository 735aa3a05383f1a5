//! Restoring nodes whose instance came back, or never left.

use std::time::Duration;

use jiff::Timestamp;
use vacate_sandbox::{Event, Health, Result, Sandbox, aws::Transition, messages};

use super::{HOUR, cordons, wait_stages};

#[tokio::test]
async fn a_node_is_restored_when_it_is_back_from_a_spot_stop() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    let _vacate = sandbox.controller().start().await?;
    let warning = messages::spot_action(&node.instance, "stop");
    sandbox.aws.send(&warning);
    sandbox.expect_vacated(&node).await?;
    sandbox.aws.edit_instance(&node.instance, |instance| instance.state = "stopped");
    sandbox.set_health(&node, Health::Unreachable).await?;
    sandbox.aws.send(messages::state_change(&node.instance, "stopped"));
    wait_stages(&sandbox, &node, &["settled", "settled"]).await?;

    sandbox.aws.edit_instance(&node.instance, |it| (it.state, it.launch_time) = ("running", Timestamp::now()));
    sandbox.reboot(&node).await?;
    sandbox.wait_uncordoned(&node).await?;

    sandbox.aws.send(&warning);
    sandbox.wait_queue_empty().await?;
    assert_eq!(cordons(&sandbox, &node).await?, 1);

    sandbox.aws.send(messages::spot_action(&node.instance, "stop"));
    sandbox.wait_cordoned(&node).await
}

#[tokio::test]
async fn a_node_is_restored_when_it_wakes_from_hibernation_under_its_old_boot_id() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (woken, warned) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let _vacate = sandbox.controller().start().await?;
    for node in [&warned, &woken] {
        sandbox.aws.send(messages::spot_action(&node.instance, "hibernate").aged(Duration::from_secs(10)));
        sandbox.expect_vacated(node).await?;
    }

    sandbox.aws.edit_instance(&woken.instance, |instance| instance.launch_time = Timestamp::now());

    sandbox.within(Duration::from_mins(1), "it is restored", async || Ok(!sandbox.is_cordoned(&woken).await?)).await?;
    assert!(sandbox.is_cordoned(&warned).await?);
    Ok(())
}

#[tokio::test]
async fn a_node_from_the_warm_pool_is_restored_without_a_launch_hook_or_a_reboot() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().env("SWEEP_INTERVAL", "500ms").start().await?;
    sandbox.aws.announce_lifecycle(&node.instance, Transition::TerminateToWarmPool);
    sandbox.expect_vacated(&node).await?;

    sandbox.aws.edit_instance(&node.instance, |it| (it.state, it.lifecycle_state) = ("running", "InService"));

    sandbox.wait_uncordoned(&node).await
}

#[tokio::test]
async fn a_rebalance_that_came_to_nothing_is_undone_only_if_asked_and_if_no_warning_followed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (spared, recent, doomed) = (sandbox.add_node().await?, sandbox.add_node().await?, sandbox.add_node().await?);
    let vacate = sandbox.controller().start().await?;
    let recommended = Timestamp::now() - HOUR;
    sandbox.aws.send(messages::rebalance(&spared.instance).aged(HOUR));
    sandbox.aws.send(messages::rebalance(&doomed.instance).aged(HOUR));
    sandbox.aws.send(messages::rebalance(&recent.instance));
    sandbox.wait_queue_empty().await?;
    sandbox.aws.send(messages::spot(&doomed.instance));
    wait_stages(&sandbox, &doomed, &["settled", "settled"]).await?;
    wait_stages(&sandbox, &spared, &["settled"]).await?;
    vacate.terminate().await?;

    let after = Timestamp::now().duration_since(recommended).as_secs() + 2;
    let _vacate = sandbox.controller().env("REBALANCE_RESTORE_AFTER", after.to_string()).start().await?;

    sandbox.wait_uncordoned(&spared).await?;
    wait_stages(&sandbox, &doomed, &["ended", "settled"]).await?;
    assert!(sandbox.is_cordoned(&doomed).await? && sandbox.is_cordoned(&recent).await?);
    assert_eq!(
        sandbox.journal.count(|event| matches!(event, Event::NodeUncordoned { node } if *node != spared.name)),
        0
    );
    Ok(())
}
