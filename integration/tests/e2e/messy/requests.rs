//! What a drain costs the API server.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use serde_json::json;
use vacate_sandbox::{Budget, Result, Sandbox, Verdict, Webhook, messages};

use crate::queue::support::node_with_pod;

const REPLICAS: u8 = 20;

/// Drains two Nodes that share a Deployment's pods, while `meanwhile` watches the evictions pass a webhook.
async fn drain_deployment(verdict: Verdict, meanwhile: impl AsyncFn(&Webhook) -> Result<()>) -> Result<Webhook> {
    let sandbox = Sandbox::start().await?;
    let nodes = [sandbox.add_node().await?, sandbox.add_node().await?];
    sandbox.add_deployment("web", REPLICAS.into()).await?;
    sandbox.add_budget("web", Budget::MinAvailable(0)).await?;
    let webhook = sandbox.add_webhook("pods/eviction", verdict).timeout_seconds(30).await?;
    let _vacate = sandbox.controller().start().await?;

    for node in &nodes {
        sandbox.aws.send(messages::spot(&node.instance));
    }
    meanwhile(&webhook).await?;
    for node in &nodes {
        sandbox.expect_vacated(node).await?;
    }
    Ok(webhook)
}

#[tokio::test]
async fn the_evictions_of_one_controllers_pods_go_in_turn() -> Result<()> {
    let webhook = drain_deployment(Verdict::Delay(Duration::from_millis(100)), async |_| Ok(())).await?;

    // A turn is bounded, so a few overlap on a slow machine.
    assert!(webhook.most_hanging() <= 5, "{} of {REPLICAS} went at once", webhook.most_hanging());
    Ok(())
}

#[tokio::test]
async fn an_eviction_that_hangs_loses_its_turn() -> Result<()> {
    let overlap = async |webhook: &Webhook| webhook.wait_hanging(3).await.map(|()| webhook.set(Verdict::Allow));
    drain_deployment(Verdict::Hang, overlap).await.map(drop)
}

/// How many lists of a node's pods asked for a recent state, and how many for a consistent one, which scans etcd.
fn lists(sandbox: &Sandbox) -> Result<(usize, usize)> {
    let mut lists = sandbox.api_requests("list", "pods")?;
    lists.retain(|list| list.uri.contains("spec.nodeName") && !list.uri.contains("resourceVersion=0"));
    let recent = lists.iter().filter(|list| list.uri.contains("resourceVersionMatch=NotOlderThan")).count();
    Ok((recent, lists.len() - recent))
}

#[tokio::test]
async fn a_node_is_proved_empty_from_the_servers_cache() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let empty = sandbox.add_node().await?;
    node_with_pod(&sandbox, "busy").await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&empty.instance);

    // With an old etcd, only a change to a pod brings the cache up to date.
    let completed = async || {
        let change = Patch::Merge(json!({"metadata": {"annotations": {"changed": jiff::Timestamp::now()}}}));
        sandbox.pods().patch("busy", &PatchParams::default(), &change).await?;
        Ok(sandbox.aws.pending_actions(&empty.instance).is_empty())
    };
    sandbox.eventually("the hook is completed", completed).await?;
    let (recent, consistent) = lists(&sandbox)?;
    assert!(recent > 0 && consistent == 0, "{recent} lists from the cache, and {consistent} from etcd");
    Ok(())
}

#[tokio::test]
async fn a_node_is_proved_empty_while_no_pod_changes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let empty = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&empty.instance);

    sandbox.expect_vacated(&empty).await?;
    assert_ne!(lists(&sandbox)?, (0, 0));
    Ok(())
}
