//! Scale-ins whose message never came.

use vacate_sandbox::{
    Result, Sandbox,
    aws::{GROUP, Hook, NTH_ACTIONS, Transition},
};

use crate::queue::support::{expect_hook_waits, node_with_pod};

const SWEEP: &str = "autoscaling:DescribeAutoScalingInstances";

async fn wait_two_sweeps(sandbox: &Sandbox) -> Result<()> {
    let calls = sandbox.aws.calls(SWEEP);
    sandbox.eventually("two more sweeps begin", async || Ok(sandbox.aws.calls(SWEEP) >= calls + 2)).await
}

#[tokio::test]
async fn the_sweep_drains_but_completes_a_hook_only_once_it_has_been_seen_on_the_queue() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.allow_only(NTH_ACTIONS);
    sandbox.aws.edit_group(GROUP, |group| group.hooks.push(Hook::terminate("backup").foreign()));
    let before = node_with_pod(&sandbox, "before").await?;
    let announced = node_with_pod(&sandbox, "announced").await?;
    let after = node_with_pod(&sandbox, "after").await?;
    // This group's hook has the same name, and may be anyone's.
    let other = sandbox.add_node().group("other").await?;
    let _vacate = sandbox.controller().env("SWEEP_INTERVAL", "1s").start().await?;

    sandbox.aws.start_lifecycle(&before.instance, Transition::Terminate);
    sandbox.aws.start_lifecycle(&other.instance, Transition::Terminate);
    sandbox.wait_drained(&before).await?;
    sandbox.wait_drained(&other).await?;
    wait_two_sweeps(&sandbox).await?;
    assert_eq!(sandbox.aws.calls("autoscaling:CompleteLifecycleAction"), 0);

    sandbox.aws.scale_in(&announced.instance);
    sandbox.aws.start_lifecycle(&after.instance, Transition::Terminate);
    for node in [&before, &announced, &after] {
        sandbox.expect_vacated(node).await?;
        assert_eq!(sandbox.journal.completed_hooks(&node.instance), ["drain"]);
    }
    expect_hook_waits(&sandbox, &other).await
}

#[tokio::test]
async fn the_sweep_completes_named_hooks_of_managed_nodes_and_nothing_else() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_group(GROUP, |group| group.hooks.push(Hook::terminate("backup").foreign()));
    let lost = node_with_pod(&sandbox, "web").await?;
    let in_service = sandbox.add_node().await?;
    let unmanaged = sandbox.add_node().unmanaged().await?;
    let foreign = sandbox.add_node().without_node().group("green").await?;
    for node in [&lost, &unmanaged, &foreign] {
        sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
    }

    let settings = [("SWEEP_INTERVAL", "1s"), ("LIFECYCLE_HOOK_NAMES", "drain,of-another-group")];
    let vacate = sandbox.controller().envs(settings).start().await?;

    sandbox.expect_vacated(&lost).await?;
    wait_two_sweeps(&sandbox).await?;
    assert_eq!(sandbox.journal.completed_hooks(&lost.instance), ["drain"]);
    assert_eq!(sandbox.aws.calls("autoscaling:CompleteLifecycleAction"), 2, "each name is tried once");
    assert_eq!(vacate.metrics().await?.count("vacate_node_outcomes_total", &[]), 1);
    for node in [&in_service, &unmanaged, &foreign] {
        sandbox.expect_untouched(node).await?;
    }
    Ok(())
}
