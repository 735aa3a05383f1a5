//! Records that the running release did not write. A kubelet can put anything in its own Node's.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use vacate_sandbox::{
    Result, Sandbox, Worker,
    aws::{GROUP, Transition},
};

use crate::queue::support::{RECORD, expect_hook_waits, node_with_pod, wait_log, wait_metric};

/// A version 1 record that owes an instance's terminate hook.
fn owing_hook(instance: &str) -> Value {
    let now = Timestamp::now();
    let reason = json!({
        "kind": "terminate-hook", "group": GROUP, "hook": "drain", "id": "1", "sent": now, "stage": "open", "since": now,
    });
    json!({"version": 1, "instance": instance, "reasons": [reason]})
}

async fn plant(sandbox: &Sandbox, node: &Worker, record: &str) -> Result<()> {
    sandbox.patch_node(node, json!({"metadata": {"annotations": {RECORD: record}}})).await
}

#[tokio::test]
async fn a_version_1_record_is_all_that_a_drain_needs() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
    plant(&sandbox, &node, &owing_hook(&node.instance).to_string()).await?;

    let _vacate = sandbox.controller().env("SWEEP_INTERVAL", "0").start().await?;

    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn an_unreadable_record_is_reported_and_does_not_keep_its_node_from_being_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let deep = "[".repeat(200_000);
    let unreadable = [r#"{"version": 1, "reas"#, r#"{"version": 1, "reasons": 7}"#, &deep, r#"{"version": 2}"#];
    let mut nodes = Vec::new();
    for (number, text) in unreadable.into_iter().enumerate() {
        let node = node_with_pod(&sandbox, &format!("web-{number}")).await?;
        plant(&sandbox, &node, text).await?;
        nodes.push(node);
    }

    let vacate = sandbox.controller().start().await?;

    wait_metric(&sandbox, &vacate, "vacate_unreadable_records_total", &[], 4).await?;
    wait_log(&sandbox, &vacate, "the record is damaged").await?;
    wait_log(&sandbox, &vacate, "version 2, from a newer release").await?;
    for (node, text) in nodes.iter().zip(unreadable) {
        sandbox.expect_untouched(node).await?;
        sandbox.aws.scale_in(&node.instance);
        sandbox.expect_vacated(node).await?;
        let put_aside = sandbox.node(node).await?.annotations()["vacate.dev/unreadable-record"].clone();
        assert!(put_aside.starts_with(&text[..10]));
    }
    Ok(())
}

#[tokio::test]
async fn a_forged_record_cannot_reach_another_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let neighbour = node_with_pod(&sandbox, "web").await?;
    let nodeless = sandbox.add_node().without_node().await?;
    let vacate = sandbox.controller().env("SWEEP_INTERVAL", "0").start().await?;

    for victim in [&neighbour, &nodeless] {
        sandbox.aws.start_lifecycle(&victim.instance, Transition::Terminate);
        for provider_id in ["aws:///us-east-1a/{id}", ""] {
            let forger = sandbox.add_node().provider_id(provider_id).await?;
            plant(&sandbox, &forger, &owing_hook(&victim.instance).to_string()).await?;
        }
    }

    for victim in [&neighbour, &nodeless] {
        wait_log(&sandbox, &vacate, &format!("for another instance, {}", victim.instance)).await?;
        expect_hook_waits(&sandbox, victim).await?;
        sandbox.expect_untouched(victim).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_forged_record_cannot_have_an_operators_taint_lifted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let taint = json!({"key": "example.com/quarantine", "effect": "NoExecute"});
    sandbox.patch_node(&node, json!({"spec": {"taints": [taint]}})).await?;
    let forged = json!({"version": 1, "instance": node.instance, "reasons": [], "changes": {"taints": [taint]}});
    plant(&sandbox, &node, &forged.to_string()).await?;

    let _vacate = sandbox.controller().start().await?;

    sandbox.eventually("the record is cleared", async || Ok(sandbox.record(&node).await?.is_null())).await?;
    assert_eq!(json!(sandbox.node(&node).await?.spec)["taints"], json!([taint]));
    Ok(())
}
