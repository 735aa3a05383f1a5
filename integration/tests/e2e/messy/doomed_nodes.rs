//! A drained node whose instance is certain to go stays cordoned and empty.

use serde_json::json;
use vacate_sandbox::{
    Result, Sandbox, Worker,
    aws::{GROUP, Hook},
    messages,
};

use crate::queue::support::{A_WHILE, node_with_pod};

async fn uncordon(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    sandbox.patch_node(node, json!({"spec": {"unschedulable": null}})).await
}

async fn expect_vacated_and_settled(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    sandbox.expect_vacated(node).await?;
    sandbox.wait_settled(node).await
}

async fn expect_stays_uncordoned(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    sandbox.consistently(A_WHILE, "it stays uncordoned", async || Ok(!sandbox.is_cordoned(node).await?)).await
}

#[tokio::test]
async fn an_uncordon_is_undone_and_what_landed_is_evicted_even_by_a_new_process() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    // This keeps the instance running after its drain.
    sandbox.aws.edit_group(GROUP, |group| group.hooks.push(Hook::terminate("backup").foreign()));
    let nodes = [sandbox.add_node().await?, sandbox.add_node().await?];
    let first = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&nodes[0].instance));
    sandbox.aws.scale_in(&nodes[1].instance);
    for node in &nodes {
        expect_vacated_and_settled(&sandbox, node).await?;
        uncordon(&sandbox, node).await?;
        sandbox.wait_cordoned(node).await?;
        expect_vacated_and_settled(&sandbox, node).await?;
    }

    first.kill();
    for (node, pod) in nodes.iter().zip(["a", "b"]) {
        uncordon(&sandbox, node).await?;
        sandbox.add_pod(pod, node).await?;
    }
    let _second = sandbox.controller().start().await?;

    for node in &nodes {
        sandbox.wait_drained(node).await?;
    }
    assert_eq!(sandbox.journal.evicted(), ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_bound_after_the_new_cordon_is_evicted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance));
    expect_vacated_and_settled(&sandbox, &node).await?;
    uncordon(&sandbox, &node).await?;
    sandbox.wait_cordoned(&node).await?;
    expect_vacated_and_settled(&sandbox, &node).await?;

    // As by a scheduler that chose the node while it was uncordoned.
    sandbox.add_pod("late", &node).no_wait().await?;

    sandbox.wait_evicted("late").await.map(drop)
}

#[tokio::test]
async fn a_node_that_was_restored_or_is_only_at_risk_may_be_used_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (doomed, at_risk) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&doomed.instance));
    sandbox.aws.send(messages::rebalance(&at_risk.instance));
    expect_vacated_and_settled(&sandbox, &doomed).await?;
    expect_vacated_and_settled(&sandbox, &at_risk).await?;

    let restore = sandbox.controller().args(["restore", &doomed.name, "--force"]).run().await?;
    assert!(restore.status.success(), "{restore:#?}");
    uncordon(&sandbox, &at_risk).await?;

    for (node, pod) in [(&doomed, "a"), (&at_risk, "b")] {
        sandbox.add_pod(pod, node).await?;
        expect_stays_uncordoned(&sandbox, node).await?;
    }
    assert_eq!(sandbox.journal.evicted(), [""; 0]);
    Ok(())
}
