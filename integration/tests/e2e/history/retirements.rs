//! The reports of drains that a policy or a person asks for.

use serde_json::json;
use vacate_sandbox::{Health, Result, Verdict, aws::Image};

use super::{results, wait_report, wait_result};
use crate::{
    commands::on_laptop,
    policies::support::{apply, expect_standstill, on_drift, release, retired, start, wait_terminated},
};

#[tokio::test]
async fn a_roll_that_is_paused_and_resumed_harms_no_pod() -> Result<()> {
    let (sandbox, workers) = start(1).await?;
    sandbox.install_history().await?;
    sandbox.add_pod("db", &workers[0]).await?;
    let evictions = sandbox.add_webhook("pods/eviction", Verdict::Deny(429)).await?;
    apply(&sandbox, on_drift(1, json!({"order": "TerminateFirst"}))).await?;
    let vacate = sandbox.policy_controller().start().await?;
    release(&sandbox, Image::default());
    wait_report(&sandbox, &workers[0], |report| report["pods"][0]["heldBy"].is_string()).await?;

    let command = |name| on_laptop(&sandbox, &[name]).env("KUBECONFIG", sandbox.kubeconfig());
    assert!(command("pause").run().await?.status.success());
    assert_eq!(results(&wait_result(&sandbox, &workers[0], "restored").await?), json!({"db": "running"}));
    evictions.set(Verdict::Allow);
    assert!(command("resume").run().await?.status.success());

    wait_terminated(&sandbox, &workers[0]).await?;
    let report = wait_result(&sandbox, &workers[0], "drained").await?;
    assert_eq!((results(&report), &report["policyReason"]), (json!({"db": "evicted"}), &json!("Drifted")));
    assert_eq!(vacate.metrics().await?.count("vacate_pods_killed_total", &[]), 0);
    assert!(on_laptop(&sandbox, &["history"]).run().await?.status.success());
    Ok(())
}

#[tokio::test]
async fn a_pod_that_cannot_leave_a_repaired_node_is_killed() -> Result<()> {
    let (sandbox, workers) = start(3).await?;
    sandbox.install_history().await?;
    sandbox.add_pod("stuck", &workers[0]).grace_seconds(600).await?;
    let conditions = json!([{"type": "Ready", "status": "Unknown", "timeout": "1s"}]);
    apply(&sandbox, json!({"repair": {"conditions": conditions, "drainTimeout": "3s"}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    sandbox.set_health(&workers[0], Health::Unreachable).await?;

    wait_terminated(&sandbox, &workers[0]).await?;
    let report = wait_report(&sandbox, &workers[0], |report| report["ended"].is_string()).await?;
    assert_eq!((results(&report), &report["result"]), (json!({"stuck": "killed"}), &json!("lost")), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_node_that_is_drained_on_request_is_not_removed_for_being_empty() -> Result<()> {
    let (sandbox, workers) = start(1).await?;
    sandbox.install_history().await?;
    sandbox.add_pod("web", &workers[0]).await?;
    sandbox.grant_pod_cache().await?;
    apply(&sandbox, json!({"budgets": [{"nodes": 2}], "scaleDown": {"when": "Empty", "after": "0s"}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    assert!(on_laptop(&sandbox, &["drain", &workers[0].name]).run().await?.status.success());

    assert_eq!(wait_result(&sandbox, &workers[0], "drained").await?["reason"], "drain-request");
    expect_standstill(&sandbox).await?;
    assert!(retired(&sandbox).is_empty());
    Ok(())
}
