//! Draining the node that vacate itself runs on.

use std::time::Duration;

use vacate_sandbox::{Controller, Event, Result, Sandbox, Worker, messages};

use crate::queue::support::{expect_hook_waits, node_with_protected_pod};

/// Adds a pod that stands for the controller, and starts that.
async fn start_on(sandbox: &Sandbox, node: &Worker, pod: &str) -> Result<Controller> {
    sandbox.add_pod(pod, node).await?;
    sandbox.controller().envs([("NODE_NAME", &*node.name), ("POD_NAME", pod), ("NAMESPACE", "default")]).start().await
}

#[tokio::test]
async fn vacate_evicts_itself_after_the_other_pods_and_the_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).held().await?;
    let _vacate = start_on(&sandbox, &node, "vacate").await?;

    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_evicted("web").await?;
    expect_hook_waits(&sandbox, &node).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    sandbox.release("web").await?;

    let completion = sandbox.wait_hook_completed(&node).await?;
    assert!(matches!(&completion.event, Event::HookCompleted { pods_left: Some(pods), .. } if pods == &["vacate"]));
    assert!(completion.precedes(&sandbox.wait_evicted("vacate").await?));
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn near_a_hard_deadline_vacate_leaves_first_and_its_successor_finishes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let elsewhere = sandbox.add_node().await?;
    let first = start_on(&sandbox, &node, "vacate-1").await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;
    assert!(sandbox.journal.evicted().is_empty());

    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(58)));

    sandbox.wait_evicted("vacate-1").await?;
    assert!(first.terminate().await?.success());
    let _second = start_on(&sandbox, &elsewhere, "vacate-2").await?;
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&node).await
}
