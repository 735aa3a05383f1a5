//! Instances that enter a warm pool, and come back from it.

use std::time::Duration;

use serde_json::json;
use vacate_sandbox::{
    Health, Result, Sandbox,
    aws::{GROUP, Image, Instance, Transition},
    messages,
};

use super::expect_stays_open;
use crate::{
    policies::support::*,
    queue::support::{expect_hook_waits, node_with_protected_pod},
};

#[tokio::test]
async fn a_hook_on_the_way_into_the_pool_waits_and_a_node_that_appears_is_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let [joining, silent] = [sandbox.add_node().without_node().await?, sandbox.add_node().without_node().await?];
    sandbox.aws.edit_group(GROUP, |group| group.hooks[1].heartbeat_timeout = Duration::from_secs(20));
    let _vacate = sandbox.controller().env("WARM_POOL_HOOK_DELAY", "1h").start().await?;

    for worker in [&joining, &silent] {
        sandbox.aws.announce_lifecycle(&worker.instance, Transition::LaunchToWarmPool);
    }
    expect_hook_waits(&sandbox, &joining).await?;
    sandbox.add_pod("web", &joining).no_wait().await?;
    sandbox.join(&joining.instance).await?;

    sandbox.expect_vacated(&joining).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    sandbox.wait_hook_completed(&silent).await?;

    sandbox.aws.announce_lifecycle(&joining.instance, Transition::LaunchFromWarmPool);
    sandbox.wait_uncordoned(&joining).await?;
    sandbox
        .eventually("both of its hooks are completed", async || {
            Ok(sandbox.journal.completed_hooks(&joining.instance).len() == 2)
        })
        .await
}

#[tokio::test]
async fn such_a_hook_waits_for_its_drain_beyond_the_delay_and_a_restart() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env("WARM_POOL_HOOK_DELAY", "1h").start().await?;
    sandbox.aws.announce_lifecycle(&node.instance, Transition::LaunchToWarmPool);
    sandbox.wait_blocked(&node, "db").await?;
    vacate.terminate().await?;

    let _vacate = sandbox.controller().env("WARM_POOL_HOOK_DELAY", "1s").start().await?;

    let is_back = async || Ok(sandbox.aws.messages().iter().all(|message| message.receive_count > 1));
    sandbox.eventually("the message has come again", is_back).await?;
    expect_hook_waits(&sandbox, &node).await
}

#[tokio::test]
async fn such_a_hook_is_completed_within_the_shortest_timeout_if_its_own_cannot_be_read() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let silent = sandbox.add_node().without_node().await?;
    sandbox.aws.deny("autoscaling:DescribeLifecycleHooks");
    let _vacate = sandbox.controller().env("WARM_POOL_HOOK_DELAY", "1h").start().await?;

    let action = sandbox.aws.start_lifecycle(&silent.instance, Transition::LaunchToWarmPool);
    sandbox.aws.send(messages::hook(&action).aged(Duration::from_secs(18)));

    sandbox.wait_hook_completed(&silent).await.map(drop)
}

#[tokio::test]
async fn a_reused_instance_is_dated_from_its_return() -> Result<()> {
    let (sandbox, workers) = start_with(2, |group| group.warm_pool = true).await?;
    let (working, reused) = (&workers[0], &workers[1]);
    sandbox.aws.edit_group(GROUP, |group| group.launch_suspended = true);
    let version = release(&sandbox, Image::default());
    sandbox.aws.edit_instance(&reused.instance, |instance| {
        (instance.state, instance.lifecycle_state) = ("stopped", "Warmed:Stopped");
        instance.launch = Some(vacate_sandbox::aws::Launch::template(GROUP, &version.to_string()));
    });
    sandbox.aws.set_desired(GROUP, 1);
    sandbox.aws.edit_group(GROUP, |group| group.launch_suspended = false);
    sandbox.set_health(reused, Health::Unreachable).await?;
    report(&sandbox, reused, ("Ready", "Unknown"), 24 * 60).await?;
    let mut spec = on_drift(1, json!({}));
    spec["repair"] = json!({"maxUnhealthy": "100%"});
    apply(&sandbox, spec).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    // It is neither a Ready replacement, nor a node that has been down for a day.
    let is_back = async || Ok(sandbox.aws.instance(&reused.instance).lifecycle_state == "InService");
    sandbox.eventually("the pool's instance is drawn", is_back).await?;
    expect_stays_open(&sandbox, working).await?;
    expect_all_untouched(&sandbox, &workers).await?;

    sandbox.reboot(reused).await?;
    wait_terminated(&sandbox, working).await
}

#[tokio::test]
async fn a_roll_halts_when_the_pool_gives_it_an_outdated_replacement() -> Result<()> {
    let (sandbox, _) = start_with(2, |group| group.warm_pool = true).await?;
    let Instance { launch, image, .. } = sandbox.aws.members(GROUP).remove(0);
    for _ in 0..3 {
        let (state, lifecycle_state, launch, image) = ("stopped", "Warmed:Stopped", launch.clone(), image.clone());
        sandbox.aws.add_instance(Instance { state, lifecycle_state, launch, image, ..Instance::default() });
    }
    apply(&sandbox, on_drift(1, json!({}))).await?;
    release(&sandbox, Image::default());
    let _vacate = sandbox.policy_controller().start().await?;

    wait_reason(&sandbox, "Halted", "WarmPoolOutdated").await?;
    wait_counts(&sandbox, json!({"inProgress": []})).await?;
    expect_standstill(&sandbox).await?;
    assert_eq!(retired(&sandbox).len(), 1);
    Ok(())
}
