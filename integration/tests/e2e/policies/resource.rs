//! The resource itself: what is accepted, which policy has a group, and its modes.

use serde_json::{Value, json};
use vacate_core::policy::{Policy, PolicyStatus};
use vacate_sandbox::{
    Result, Sandbox,
    aws::{GROUP, Image},
};

use super::{gatekeeper::Gatekeeper, support::*};
use crate::queue::support::wait_log;

#[tokio::test]
async fn the_api_server_refuses_a_malformed_policy_and_names_the_field() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;

    for (spec, complaint) in [
        (json!({"mode": "Sometimes"}), "spec.mode"),
        (json!({"budgets": [{"nodes": "101%"}]}), "spec.budgets[0].nodes"),
        (json!({"budgets": [{"nodes": -1}]}), "spec.budgets[0].nodes"),
        (json!({"budgets": [{"nodes": 1, "reasons": ["Unhealthy"]}]}), "spec.budgets[0].reasons"),
        (json!({"budgets": [{"nodes": 1, "schedule": "@daily"}]}), "schedule and duration go together"),
        (json!({"maintenance": {"action": "Ignore"}}), "spec.maintenance.action"),
        (json!({"repair": {"startupTimeout": "soon"}}), "spec.repair.startupTimeout"),
        (
            json!({"repair": {"conditions": [{"type": "Ready", "status": "No", "timeout": "5m"}]}}),
            "conditions[0].status",
        ),
        (json!({"replacement": {"gates": {"afterDrain": {"url": "drain.sh"}}}}), "afterDrain.url"),
        (json!({"replacement": {"onDirft": true}}), "onDirft"),
    ] {
        let error = apply(&sandbox, spec).await.expect_err(complaint).to_string();
        assert!(error.contains(complaint), "{error}");
    }
    apply(&sandbox, json!({"repair": {}, "replacement": {"maxAge": "30d"}})).await
}

#[tokio::test]
async fn an_invalid_policy_permits_nothing_and_keeps_its_group_from_a_younger_one() -> Result<()> {
    let (sandbox, workers) = start(1).await?;
    let version = release(&sandbox, Image::default());
    let mut spec = on_drift(1, json!({}));
    spec["budgets"] = json!([{"nodes": 1, "schedule": "every day", "duration": "1h"}]);
    apply(&sandbox, spec).await?;
    sandbox.apply_policy("younger", json!({"groups": {"names": [GROUP]}, "replacement": {"onDrift": true}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    assert!(wait_reason(&sandbox, "Valid", "Invalid").await?.contains("spec.budgets[0]: schedule `every day`"));
    let in_conflict = |status: &Value| condition(status, "Conflict")["status"] == "True";
    let status = wait_status(&sandbox, "younger", "it reports the conflict", in_conflict).await?;
    assert!(condition(&status, "Conflict")["message"].to_string().contains(POLICY));
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &workers).await?;
    assert!(put_in_standby(&sandbox).is_empty());

    apply(&sandbox, on_drift(1, json!({}))).await?;
    wait_rolled(&sandbox, version).await
}

#[tokio::test]
async fn observe_only_reports_and_paused_finishes_what_was_begun() -> Result<()> {
    let (sandbox, workers) = start(2).await?;
    let gates = Gatekeeper::start().await?;
    let mut spec = on_drift(1, json!({"gates": gates.gates(&["beforeDrain"])}));
    spec["mode"] = "Observe".into();
    apply(&sandbox, spec).await?;
    release(&sandbox, Image::default());
    let _vacate = sandbox.policy_controller().start().await?;

    wait_reason(&sandbox, "Progressing", "Observing").await?;
    let status = wait_counts(&sandbox, json!({"outdated": 2, "inProgress": []})).await?;
    assert_eq!(list(&status, "wouldDisrupt").iter().map(|it| &it["reason"]).collect::<Vec<_>>(), ["Drifted"]);
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &workers).await?;
    assert!(put_in_standby(&sandbox).is_empty());

    sandbox.patch_policy(POLICY, json!({"mode": "Act"})).await?;
    let begun = wait_phase(&sandbox, 1, "BeforeDrain").await?;
    sandbox.patch_policy(POLICY, json!({"mode": "Paused"})).await?;
    wait_phase(&sandbox, 1, "BeforeDrain").await?;
    gates.open("beforeDrain");

    wait_terminated(&sandbox, &begun[0]).await?;
    wait_reason(&sandbox, "Progressing", "Paused").await?;
    assert_eq!(put_in_standby(&sandbox).len(), 1);
    Ok(())
}

#[tokio::test]
async fn nothing_is_begun_while_the_status_cannot_be_written() -> Result<()> {
    let (sandbox, _) = start(1).await?;
    sandbox.revoke("disruptionpolicies/status", "patch").await?;
    apply(&sandbox, on_drift(1, json!({}))).await?;
    let vacate = sandbox.policy_controller().start().await?;
    wait_log(&sandbox, &vacate, "disruptionpolicies/status is denied").await?;

    let version = release(&sandbox, Image::default());

    wait_log(&sandbox, &vacate, "a status cannot be written").await?;
    assert!(put_in_standby(&sandbox).is_empty());
    sandbox.grant("vacate.dev", "disruptionpolicies/status", &["patch"]).await?;
    wait_rolled(&sandbox, version).await
}

#[tokio::test]
async fn a_recreated_policy_does_not_receive_its_predecessors_status() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;
    let cluster = sandbox.cluster().await?;
    let read = async || sandbox.policies().get(POLICY).await.map(|object| Policy::read(&json!(object)));
    let status = |nodes| PolicyStatus { nodes, ..PolicyStatus::default() };
    apply(&sandbox, json!({})).await?;
    let predecessor = read().await?;
    sandbox.remove_policy(POLICY).await?;
    cluster.write_status(&predecessor, &status(1)).await?;
    apply(&sandbox, json!({})).await?;
    let successor = read().await?;

    cluster.write_status(&predecessor, &status(2)).await?;
    assert_eq!(read().await?.status, PolicyStatus::default());

    // An edit since it was read does not make it another policy.
    sandbox.patch_policy(POLICY, json!({"mode": "Paused"})).await?;
    cluster.write_status(&successor, &status(3)).await?;
    cluster.write_status(&predecessor, &status(4)).await?;
    assert_eq!(read().await?.status, status(3));
    Ok(())
}

#[tokio::test]
async fn a_status_forgets_its_last_blocked_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;
    let cluster = sandbox.cluster().await?;
    let read = async || sandbox.policies().get(POLICY).await.map(|object| Policy::read(&json!(object)));
    apply(&sandbox, json!({})).await?;
    let blocked = serde_json::from_value(json!({"blocked": [{"node": "a", "cordoned": "2030-01-15T10:00:00Z"}]}))?;
    for status in [blocked, PolicyStatus::default()] {
        cluster.write_status(&read().await?, &status).await?;
        assert_eq!(read().await?.status, status);
    }
    Ok(())
}
