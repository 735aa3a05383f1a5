//! Admission webhooks that refuse a Node's marks or a pod's eviction.

use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox, Verdict, messages};

use crate::{
    queue::support::{RECORD, node_with_pod},
    stages::support::{expect_running, wait_deleted, warn_late},
};

/// Without a verdict, the webhook refuses connections.
async fn expect_drain_without_marks(verdict: Option<Verdict>) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let webhook = match verdict {
        Some(verdict) => sandbox.add_webhook("nodes", verdict),
        None => sandbox.add_webhook("nodes", Verdict::Allow).refuses_connections(),
    };
    webhook.only_for_controller().timeout_seconds(15).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    // The hook waits for the answer to a cordon that may yet land.
    sandbox.wait_evicted("web").await?;
    sandbox.expect_hook_after_pods(&node).await?;
    assert!(!sandbox.is_cordoned(&node).await?);
    Ok(())
}

#[tokio::test]
async fn a_doomed_node_is_drained_while_its_webhook_is_down() -> Result<()> {
    expect_drain_without_marks(None).await
}

#[tokio::test]
async fn a_doomed_node_is_drained_while_its_webhook_hangs() -> Result<()> {
    expect_drain_without_marks(Some(Verdict::Hang)).await
}

#[tokio::test]
async fn a_webhooks_404_does_not_mean_that_the_node_is_gone() -> Result<()> {
    expect_drain_without_marks(Some(Verdict::Deny(404))).await
}

const MARKS: [&str; 4] = ["cordon", "taint", "label", "record"];

fn has_mark(node: &Value, mark: &str) -> bool {
    match mark {
        "cordon" => node["spec"]["unschedulable"] == true,
        "taint" => node["spec"]["taints"].to_string().contains("aws-node-termination-handler/"),
        "label" => node["metadata"]["labels"].to_string().contains("exclude-from-external-load-balancers"),
        _ => node["metadata"]["annotations"][RECORD].is_string(),
    }
}

#[tokio::test]
async fn when_one_mark_is_refused_the_others_are_written() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    // Each Node is named for the mark that it may not have.
    let webhook = sandbox.add_webhook("nodes", Verdict::Deny(400)).only_for_controller();
    webhook.when(|request| has_mark(&request.object, &request.name)).await?;
    let _vacate = sandbox.controller().args(["--taint-node", "--exclude-from-load-balancers"]).start().await?;

    for refused in MARKS {
        let node = sandbox.add_node().name(refused).await?;
        sandbox.add_pod(refused, &node).held().await?;

        sandbox.aws.scale_in(&node.instance);

        let marked = async || {
            let node = json!(sandbox.node(&node).await?);
            Ok(MARKS.iter().all(|&mark| has_mark(&node, mark) == (mark != refused)))
        };
        sandbox.eventually(&format!("it has every mark but the {refused}"), marked).await?;
        sandbox.wait_evicted(refused).await?;
        sandbox.release(refused).await?;
        sandbox.expect_hook_after_pods(&node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_denied_eviction_blocks_as_a_budget_does_whatever_its_code() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().args(["--stop-pods-before-deadline"]).start().await?;
    let mut blocked = Vec::new();
    for code in [400, 403, 404, 409, 429, 500] {
        let pod = format!("pod-{code}");
        let (node, name) = (node_with_pod(&sandbox, &pod).await?, pod.clone());
        sandbox.add_webhook("pods/eviction", Verdict::Deny(code)).when(move |it| it.name == name).await?;
        sandbox.aws.send(messages::rebalance(&node.instance));
        blocked.push((pod, node));
    }
    expect_running(&sandbox, &blocked.iter().map(|(pod, _)| pod.as_str()).collect::<Vec<_>>()).await?;

    for (pod, node) in &blocked {
        sandbox.wait_blocked(node, pod).await?;
        // A grace period of 30 s is due 85 s after the event.
        warn_late(&sandbox, node, 90);
        wait_deleted(&sandbox, pod).await?;
        sandbox.expect_vacated(node).await?;
    }
    assert!(!vacate.logs().contains("create pods/eviction is denied"), "a denial is no missing permission");
    Ok(())
}

#[tokio::test]
async fn a_webhooks_404_does_not_mean_that_the_pod_is_gone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let webhook = sandbox.add_webhook("pods/eviction", Verdict::Deny(404)).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);
    webhook.wait_count(2).await?;
    webhook.set(Verdict::Allow);

    sandbox.expect_vacated(&node).await
}
