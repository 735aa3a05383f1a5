//! A terminate hook waits for its instance's targets to drain.

use std::time::Duration;

use futures::future::try_join_all;
use kube::ResourceExt;
use vacate_sandbox::{
    Controller, Result, Sandbox, Worker,
    aws::{Fault, NTH_ACTIONS},
};

use super::support::{assert_warned_once, backdate_record, controller, expect_named, wait_event};

const FLAG: &str = "--wait-for-load-balancers";
const LIST: &str = "elasticloadbalancing:DescribeTargetGroups";
const READ: &str = "elasticloadbalancing:DescribeTargetHealth";

async fn add_target(sandbox: &Sandbox, group: &str) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    sandbox.aws.edit_target_group(group, |group| group.register(&node.instance));
    Ok(node)
}

/// Waits until the controller has read a group again, and checks that it holds the hook all the same.
async fn expect_held_after_a_look(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    let before = sandbox.aws.calls(READ);
    sandbox.eventually("a group is read again", async || Ok(sandbox.aws.calls(READ) > before)).await?;
    sandbox.expect_hook_held(node, Duration::from_millis(500)).await
}

async fn start(sandbox: &Sandbox) -> Result<Controller> {
    controller(sandbox, &[FLAG]).start().await
}

#[tokio::test]
async fn a_node_is_excluded_first_and_its_hook_waits_until_its_targets_have_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_target(&sandbox, "web").await?;
    add_target(&sandbox, "web").await?;
    sandbox.add_pod("app", &node).held().await?;
    sandbox.aws.edit_target_group("abandoned", |group| {
        group.has_load_balancer = false;
        group.register(&node.instance);
    });
    sandbox.aws.edit_target_group("pods", |group| group.target_type = "ip");
    sandbox.aws.set_page_size(1);
    let vacate = start(&sandbox).await?;

    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_evicted("app").await?;
    assert!(
        sandbox.node(&node).await?.labels().contains_key("node.kubernetes.io/exclude-from-external-load-balancers")
    );
    sandbox.release("app").await?;
    expect_named(&sandbox, &vacate, &node, "target group web to finish draining").await?;

    let (deregistered, delay) = (sandbox.journal.now(), Duration::from_secs(4));
    sandbox.aws.edit_target_group("web", |group| group.deregistration_delay = delay);
    sandbox.aws.deregister_target(&node.instance);
    assert!(sandbox.wait_hook_completed(&node).await?.at >= deregistered + delay);
    assert_eq!(sandbox.aws.calls(LIST), 3, "one listing, in three pages");
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_target_that_never_drains_is_given_up_at_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_target(&sandbox, "web").await?;
    let _vacate = controller(&sandbox, &[FLAG, "--load-balancer-timeout=4s"]).start().await?;

    let began = sandbox.journal.now();
    sandbox.aws.scale_in(&node.instance);

    assert!(sandbox.wait_hook_completed(&node).await?.at >= began + Duration::from_secs(4));
    wait_event(&sandbox, &node, "WaitTimedOut", "No longer waiting").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_new_process_goes_on_waiting_for_targets_and_does_not_renew_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (recent, stuck) = (add_target(&sandbox, "web").await?, add_target(&sandbox, "web").await?);
    let vacate = controller(&sandbox, &[FLAG, "--load-balancer-timeout=2m"]);
    let first = vacate.start().await?;
    for node in [&recent, &stuck] {
        sandbox.aws.scale_in(&node.instance);
        sandbox.aws.deregister_target(&node.instance);
        sandbox.wait_blocked(node, "target group web").await?;
    }

    first.kill();
    sandbox.aws.expire_messages();
    backdate_record(&sandbox, &stuck, Duration::from_mins(2)).await?;
    let _second = vacate.start().await?;

    sandbox.expect_vacated(&stuck).await?;
    expect_held_after_a_look(&sandbox, &recent).await?;
    sandbox.aws.finish_draining(&recent.instance);
    sandbox.expect_vacated(&recent).await
}

#[tokio::test]
async fn an_outage_does_not_count_as_drained_but_a_deleted_group_does() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_target(&sandbox, "web").await?;
    sandbox.aws.inject(READ, Fault::Throttle);
    let _vacate = start(&sandbox).await?;

    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "the load balancers").await?;
    expect_held_after_a_look(&sandbox, &node).await?;

    sandbox.aws.remove_target_group("web");
    sandbox.aws.recover(READ);
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn calls_grow_with_the_sum_of_target_groups_and_nodes() -> Result<()> {
    const GROUPS: usize = 500;
    const NODES: usize = 20;
    let sandbox = Sandbox::start().await?;
    let names: Vec<_> = (0..GROUPS).map(|n| format!("group-{n:03}")).collect();
    for name in &names {
        sandbox.aws.edit_target_group(name, |group| group.register("i-0000000000000000f"));
    }
    let nodes = try_join_all(names.iter().rev().step_by(GROUPS / NODES).map(|name| add_target(&sandbox, name))).await?;
    let _vacate = sandbox.controller().args([FLAG]).start().await?;

    // The first finds the groups, and those that come later share what it found.
    for wave in [&nodes[..1], &nodes[1..]] {
        for node in wave {
            sandbox.aws.scale_in(&node.instance);
        }
        for node in wave {
            let found = async || Ok(sandbox.waiting_for(node).await?.is_some_and(|it| it.contains("target group")));
            sandbox.within(Duration::from_mins(2), "its target group is found", found).await?;
        }
    }
    for node in &nodes {
        sandbox.aws.finish_draining(&node.instance);
    }
    sandbox.wait_queue_empty().await?;

    assert!(nodes.iter().all(|node| sandbox.journal.completed_hooks(&node.instance) == ["drain"]));
    assert_eq!(sandbox.aws.calls(LIST), 2, "one listing, in two pages");
    // Each node's own group is read again every few seconds, for as long as the test takes.
    let reads = sandbox.aws.calls(READ);
    assert!((GROUPS..=3 * GROUPS).contains(&reads), "{reads} reads, where the product is {}", GROUPS * NODES);
    Ok(())
}

#[tokio::test]
async fn a_hook_does_not_wait_for_load_balancers_that_may_not_be_read() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = [add_target(&sandbox, "web").await?, add_target(&sandbox, "web").await?];
    let vacate = start(&sandbox).await?;

    for (node, denied, allowed) in [(&nodes[0], LIST, READ), (&nodes[1], READ, LIST)] {
        sandbox.aws.allow_only(NTH_ACTIONS.into_iter().chain([allowed]));
        sandbox.aws.scale_in(&node.instance);
        sandbox.expect_vacated(node).await?;
        assert_warned_once(&vacate, denied);
    }
    Ok(())
}
