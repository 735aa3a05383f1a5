//! `vacate drain`.

use serde_json::json;
use vacate_sandbox::{Event, Result, Sandbox, messages};

use super::{assert_says, conclusion, on_laptop};
use crate::queue::support::{A_WHILE, RECORD, node_with_pod, node_with_protected_pod, wait_notices};

#[tokio::test]
async fn a_node_is_drained_until_it_is_restored_and_can_be_drained_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;

    for pod in ["first", "second"] {
        sandbox.add_pod(pod, &node).await?;
        let output = on_laptop(&sandbox, &["drain", &node.name, "-o", "json"]).run().await?;
        assert_eq!(conclusion(&output, 0)?["result"], "drained");
        assert_says(&output.stderr, "Cluster: ");
        assert!(sandbox.is_cordoned(&node).await? && sandbox.pods_left(&node).await?.is_empty());
        assert_says(&on_laptop(&sandbox, &["status"]).run().await?.stdout, "drain-request");

        sandbox.reboot(&node).await?;
        sandbox.consistently(A_WHILE, "the node stays cordoned", async || sandbox.is_cordoned(&node).await).await?;
        let restored = conclusion(&on_laptop(&sandbox, &["restore", &node.name, "-o", "json"]).run().await?, 0)?;
        assert_eq!((&restored["result"], sandbox.is_cordoned(&node).await?), (&json!("restored"), false));
    }
    assert_eq!(sandbox.aws.instance(&node.instance).state, "running");
    Ok(())
}

#[tokio::test]
async fn a_budget_holds_and_the_drain_outlasts_the_command_and_the_controller() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let launcher = sandbox.controller().env("STOP_PODS_BEFORE_DEADLINE", "true");
    let vacate = launcher.start().await?;

    let detached = on_laptop(&sandbox, &["drain", &node.name, "--detach", "-o", "json"]).run().await?;
    assert_eq!(conclusion(&detached, 0)?["result"], "requested");
    sandbox.wait_blocked(&node, "db").await?;
    let again =
        conclusion(&on_laptop(&sandbox, &["drain", &node.name, "--timeout", "1s", "-o", "json"]).run().await?, 3)?;
    assert_says(again["message"].as_str().unwrap_or_default(), "waiting for pod default/db");

    vacate.kill();
    sandbox.remove_budget("db").await?;
    let _vacate = launcher.start().await?;
    sandbox.wait_drained(&node).await
}

#[tokio::test]
async fn a_request_that_no_controller_takes_up_is_withdrawn() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (node, other) = (node_with_pod(&sandbox, "web").await?, sandbox.add_node().await?);

    let output = on_laptop(&sandbox, &["drain", &node.name, "--pickup-timeout", "1s", "-o", "json"]).run().await?;

    assert_eq!(conclusion(&output, 3)?["result"], "unanswered");
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&other.instance));
    sandbox.expect_vacated(&other).await?;
    sandbox.expect_untouched(&node).await?;
    let refused = on_laptop(&sandbox, &["drain", &other.name]).run().await?;
    assert_eq!(refused.status.code(), Some(4));
    assert_says(&refused.stdout, "already being vacated (spot-interruption)");
    Ok(())
}

#[tokio::test]
async fn a_kubelet_cannot_have_another_node_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (victim, forger) = (node_with_pod(&sandbox, "web").await?, sandbox.add_node().await?);
    let _vacate = sandbox.controller().start().await?;
    let now = jiff::Timestamp::now();
    let request = json!({"kind": "drain-request", "id": "1", "sent": now, "stage": "open", "since": now});
    let record = json!({"version": 1, "instance": victim.instance, "reasons": [request]}).to_string();
    // Creation times are in whole seconds.
    let joined = sandbox.node(&victim).await?.metadata.creation_timestamp.map(|time| time.0.as_second());
    sandbox.eventually("a second has passed", async || Ok(Some(jiff::Timestamp::now().as_second()) > joined)).await?;
    let impostor = sandbox.add_node().provider_id(&format!("aws:///us-east-1a/{}", victim.instance)).await?;

    for node in [&forger, &impostor] {
        sandbox.patch_node(node, json!({"metadata": {"annotations": {RECORD: record}}})).await?;
    }
    // Nor by having an administrator drain its Node.
    let output = on_laptop(&sandbox, &["drain", &impostor.name, "--pickup-timeout", "2s", "-o", "json"]).run().await?;

    assert_eq!(conclusion(&output, 3)?["result"], "unanswered");
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::NodeCordoned { .. })), 0);
    sandbox.expect_untouched(&victim).await
}

#[tokio::test]
async fn a_drain_does_not_make_an_unmanaged_instance_ours() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().unmanaged().await?;
    sandbox.add_pod("web", &node).await?;
    let vacate = sandbox.controller().start().await?;
    let output = on_laptop(&sandbox, &["drain", &node.name, "-o", "json"]).run().await?;
    assert_eq!(conclusion(&output, 0)?["result"], "drained");

    sandbox.aws.scale_in(&node.instance);
    wait_notices(&sandbox, &vacate, "unmanaged", 1).await?;
    assert_eq!(sandbox.aws.pending_actions(&node.instance).len(), 1);
    Ok(())
}
