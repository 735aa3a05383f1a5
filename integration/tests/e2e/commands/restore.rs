//! `vacate restore`.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use vacate_sandbox::{Result, Sandbox, Worker, messages};

use super::{assert_says, conclusion, on_laptop};
use crate::queue::support::{A_WHILE, RECORD, node_with_protected_pod};

/// Restores a node, and returns the result and the message.
async fn restore(sandbox: &Sandbox, node: &Worker, flags: &[&str], code: i32) -> Result<String> {
    let said = conclusion(&on_laptop(sandbox, &["restore", &node.name, "-o", "json"]).args(flags).run().await?, code)?;
    Ok(format!("{}: {}", said["result"], said["message"]))
}

#[tokio::test]
async fn only_vacates_marks_are_lifted_and_the_controller_lets_go() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.patch_node(&node, json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}})).await?;
    let settings = [("TAINT_NODE", "true"), ("EXCLUDE_FROM_LOAD_BALANCERS", "true"), ("MAINTENANCE_LEAD_TIME", "1h")];
    let _vacate = sandbox.controller().envs(settings).start().await?;
    let start = Timestamp::now() + Duration::from_hours(48);
    sandbox.aws.send(messages::health(&[&node.instance], "AWS_EC2_INSTANCE_STOP_SCHEDULED", start));
    sandbox.wait_queue_empty().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.wait_blocked(&node, "db").await?;

    assert_says(&restore(&sandbox, &node, &[], 0).await?, "restored from rebalance");

    sandbox.wait_queue_empty().await?;
    sandbox.remove_budget("db").await?;
    let left_alone = async || Ok(!sandbox.is_cordoned(&node).await? && sandbox.journal.evicted().is_empty());
    sandbox.consistently(A_WHILE, "the node is left alone", left_alone).await?;
    let restored = sandbox.node(&node).await?;
    assert!(restored.labels().keys().all(|key| !key.contains("load-balancers")));
    let taints = restored.spec.and_then(|spec| spec.taints).into_iter().flatten().map(|taint| taint.key);
    assert_eq!(taints.filter(|key| !key.starts_with("node.kubernetes.io/")).collect::<Vec<_>>(), ["team"]);
    assert_eq!(sandbox.record(&node).await?["reasons"][0]["stage"], "scheduled");
    assert_says(&restore(&sandbox, &node, &[], 0).await?, "unchanged");
    Ok(())
}

#[tokio::test]
async fn a_doomed_node_is_restored_only_by_force() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (hooked, reclaimed) = (node_with_protected_pod(&sandbox, "db").await?, sandbox.add_node().cordoned().await?);
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&reclaimed.instance));
    sandbox.wait_queue_empty().await?;
    sandbox.aws.scale_in(&hooked.instance);
    sandbox.wait_blocked(&hooked, "db").await?;

    assert_says(&restore(&sandbox, &hooked, &[], 4).await?, "waits for the hook drain");
    assert_says(&restore(&sandbox, &reclaimed, &[], 4).await?, "going away (spot-interruption)");
    assert!(sandbox.is_cordoned(&hooked).await?);

    restore(&sandbox, &hooked, &["--force"], 0).await?;
    assert_says(&restore(&sandbox, &reclaimed, &["--force"], 0).await?, "stays cordoned");
    sandbox.wait_queue_empty().await?;
    assert!(!sandbox.is_cordoned(&hooked).await? && sandbox.is_cordoned(&reclaimed).await?);
    assert_eq!(sandbox.aws.pending_actions(&hooked.instance).len(), 1, "its pod is still there");
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_restored_is_explained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().cordoned().await?;
    sandbox.patch_node(&node, json!({"metadata": {"annotations": {RECORD: r#"{"version":9}"#}}})).await?;

    assert_says(&restore(&sandbox, &node, &["--force"], 4).await?, "from a newer release");
    assert!(sandbox.is_cordoned(&node).await?);
    for (name, code, words) in [("absent", 1, "no Node named absent"), ("../pods", 2, "the name of a Node")] {
        let output = on_laptop(&sandbox, &["restore", name]).run().await?;
        assert_eq!(output.status.code(), Some(code));
        assert_says(&output.stderr, words);
    }
    Ok(())
}
