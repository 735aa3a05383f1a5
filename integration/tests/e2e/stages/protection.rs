//! A drain that can wait waits for pods that ask not to be disrupted.

use std::time::Duration;

use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;
use vacate_sandbox::{Result, Sandbox, Worker, messages};

use super::support::{backdate_record, controller, expect_named, expect_running};

const FLAG: &str = "--honor-do-not-disrupt";
const OURS: &str = "vacate.dev/do-not-disrupt";
const KARPENTERS: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

async fn add_protected_node(sandbox: &Sandbox, pod: &str) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    sandbox.add_pod(pod, &node).annotation(OURS, "true").await?;
    Ok(node)
}

async fn annotate(sandbox: &Sandbox, pod: &str, key: &str, value: &str) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
    sandbox.pods().patch(pod, &PatchParams::default(), &patch).await?;
    Ok(())
}

#[tokio::test]
async fn each_annotation_protects_its_pod_until_it_ends_or_relents() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let protected = [("a", OURS, "true"), ("b", KARPENTERS, "true"), ("c", SAFE_TO_EVICT, "false")];
    for (pod, key, value) in protected.into_iter().chain([("x", OURS, "false"), ("y", SAFE_TO_EVICT, "true")]) {
        sandbox.add_pod(pod, &node).annotation(key, value).await?;
    }
    let vacate = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.aws.send(messages::rebalance(&node.instance));
    for (pod, key, _) in protected {
        expect_named(&sandbox, &vacate, &node, &format!("pod default/{pod}, protected by {key}")).await?;
    }
    sandbox.wait_evicted("x").await?;
    sandbox.wait_evicted("y").await?;
    expect_running(&sandbox, &["a", "b", "c"]).await?;

    sandbox.pods().delete("a", &DeleteParams::default()).await?;
    annotate(&sandbox, "b", KARPENTERS, "false").await?;
    annotate(&sandbox, "c", SAFE_TO_EVICT, "true").await?;
    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["b", "c", "x", "y"]);
    Ok(())
}

#[tokio::test]
async fn protection_ends_at_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_protected_node(&sandbox, "job").await?;
    let _vacate = controller(&sandbox, &[FLAG, "--do-not-disrupt-timeout=3s"]).start().await?;

    let began = sandbox.journal.now();
    sandbox.aws.send(messages::rebalance(&node.instance));

    assert!(sandbox.wait_evicted("job").await?.at >= began + Duration::from_secs(3));
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_hook_that_is_kept_alive_waits_until_a_hard_deadline_comes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_protected_node(&sandbox, "job").await?;
    let _vacate = controller(&sandbox, &[FLAG, "--heartbeat-interval=30"]).start().await?;

    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "protected").await?;
    expect_running(&sandbox, &["job"]).await?;

    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_hook_without_heartbeats_does_not_wait() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_protected_node(&sandbox, "job").await?;
    let _vacate = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_new_process_goes_on_protecting_and_does_not_renew_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (recent, old) = (add_protected_node(&sandbox, "a").await?, add_protected_node(&sandbox, "b").await?);
    let first = controller(&sandbox, &[FLAG]).start().await?;
    for node in [&recent, &old] {
        sandbox.aws.send(messages::rebalance(&node.instance));
        sandbox.wait_blocked(node, "protected").await?;
    }

    first.kill();
    sandbox.aws.expire_messages();
    backdate_record(&sandbox, &old, Duration::from_hours(1)).await?;
    let _second = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.wait_drained(&old).await?;
    expect_running(&sandbox, &["a"]).await?;
    annotate(&sandbox, "a", OURS, "false").await?;
    sandbox.wait_drained(&recent).await
}
