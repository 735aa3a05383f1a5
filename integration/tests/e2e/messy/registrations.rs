//! An instance has two Nodes, or none for a while.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::DeleteParams;
use serde_json::json;
use vacate_sandbox::{Result, Sandbox, messages};

use crate::queue::support::{
    A_WHILE, RECORD, expect_hook_waits, node_with_pod, node_with_protected_pod, wait_instances_known,
};

#[tokio::test]
async fn a_hook_waits_for_both_nodes_of_its_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let _vacate = sandbox.controller().start().await?;

    for (slow, pod) in ["on-older", "on-newer"].into_iter().enumerate() {
        let older = sandbox.add_node().await?;
        let nodes = [older.clone(), sandbox.add_second_node(&older).await?];
        sandbox.add_pod(pod, &nodes[slow]).held().await?;

        sandbox.aws.scale_in(&older.instance);

        expect_hook_waits(&sandbox, &older).await?;
        sandbox.wait_evicted(pod).await?;
        sandbox.release(pod).await?;
        for node in &nodes {
            sandbox.expect_vacated(node).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_spot_warning_drains_both_nodes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let older = node_with_pod(&sandbox, "db").await?;
    let newer = sandbox.add_second_node(&older).await?;
    sandbox.add_pod("web", &newer).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.send(messages::spot(&older.instance));

    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.evicted(), ["db", "web"]);
    sandbox.expect_vacated(&older).await?;
    sandbox.expect_vacated(&newer).await
}

#[tokio::test]
async fn a_second_node_that_registers_during_the_drain_is_drained_even_by_a_new_process() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let older = node_with_protected_pod(&sandbox, "db").await?;
    let launcher = sandbox.controller().args(["--sweep-interval=0"]);
    let first = launcher.start().await?;
    sandbox.aws.scale_in(&older.instance);
    sandbox.wait_blocked(&older, "db").await?;

    let newer = sandbox.add_second_node(&older).await?;
    sandbox.add_pod("web", &newer).held().no_wait().await?;
    sandbox.wait_cordoned(&newer).await?;
    first.kill();
    sandbox.aws.expire_messages();
    let _second = launcher.start().await?;

    sandbox.wait_evicted("web").await?;
    sandbox.release("web").await?;
    expect_hook_waits(&sandbox, &older).await?;
    sandbox.remove_budget("db").await?;
    sandbox.expect_hook_after_pods(&older).await
}

#[tokio::test]
async fn a_node_that_is_deleted_during_its_drain_and_registers_again_is_cordoned_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    let deleted = sandbox.delete_node(&node).await?;
    expect_hook_waits(&sandbox, &node).await?;
    deleted.register_again().await?;

    sandbox.wait_cordoned(&node).await?;
    expect_hook_waits(&sandbox, &node).await?;
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_deleted_nodes_pods_are_evicted_and_awaited() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_pod("web", &node).held().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.delete_node(&node).await?;

    expect_hook_waits(&sandbox, &node).await?;
    sandbox.remove_budget("db").await?;
    sandbox.wait_evicted("db").await?;
    expect_hook_waits(&sandbox, &node).await?;
    sandbox.release("web").await?;
    sandbox.expect_hook_after_pods(&node).await
}

#[tokio::test]
async fn the_hook_of_an_instance_without_a_node_waits_for_the_pods_bound_to_its_name() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    // This shows that the group is this cluster's.
    sandbox.add_node().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.delete_node(&node).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    expect_hook_waits(&sandbox, &node).await?;
    sandbox.pods().delete("db", &DeleteParams::default()).await?;
    sandbox.expect_hook_after_pods(&node).await
}

#[tokio::test]
async fn a_second_node_without_a_provider_id_is_drained_too() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let first = sandbox.add_node().name("first").await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    let second = sandbox.join(&first.instance).provider_id("").await?;
    sandbox.add_pod("web", &second).await?;

    sandbox.aws.scale_in(&first.instance);

    sandbox.expect_hook_after_pods(&second).await
}

#[tokio::test]
async fn a_doomed_node_that_registers_again_after_its_drain_is_cordoned() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).held().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.wait_evicted("web").await?;
    let deleted = sandbox.delete_node(&node).await?;
    sandbox.release("web").await?;
    sandbox.wait_queue_empty().await?;

    deleted.register_again().await?;

    sandbox.eventually("it is cordoned again", async || sandbox.is_cordoned(&node).await).await
}

#[tokio::test]
async fn a_warning_is_acted_on_while_its_groups_only_node_is_deleted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    sandbox.delete_node(&node).await?;
    wait_instances_known(&sandbox, &vacate, 0).await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.wait_evicted("web").await.map(drop)
}

#[tokio::test]
async fn a_record_on_a_node_that_only_claims_an_instance_drains_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let victim = node_with_pod(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;
    // Creation times are in whole seconds.
    let next_second = Timestamp::now() + Duration::from_secs(1);
    sandbox.eventually("a second has passed", async || Ok(Timestamp::now() > next_second)).await?;
    let forger = sandbox.add_node().provider_id(&format!("aws:///us-east-1a/{}", victim.instance)).await?;

    let reason = json!({"kind": "rebalance", "id": "1", "sent": next_second, "stage": "open", "since": next_second});
    let record = json!({"version": 1, "instance": victim.instance, "reasons": [reason]});
    sandbox.patch_node(&forger, json!({"metadata": {"annotations": {RECORD: record.to_string()}}})).await?;

    sandbox
        .consistently(A_WHILE, "the real Node is in service", async || Ok(!sandbox.is_cordoned(&victim).await?))
        .await
}
