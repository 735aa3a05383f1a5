//! `vacate roll`, and what `status` and `restore` make of a retirement.

use std::time::Duration;

use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use vacate_sandbox::{
    ControllerBuilder, Result, Sandbox,
    aws::{GROUP, Image},
};

use super::{assert_says, conclusion, on_laptop};
use crate::policies::support::{POLICY, apply, on_drift, release, retired, start, wait_phase, wait_reason};

fn as_admin<'a>(sandbox: &'a Sandbox, args: &[&str]) -> ControllerBuilder<'a> {
    on_laptop(sandbox, args).env("KUBECONFIG", sandbox.kubeconfig())
}

#[tokio::test]
async fn a_roll_is_watched_to_its_end_without_starting_over() -> Result<()> {
    let (sandbox, _) = start(2).await?;
    apply(&sandbox, json!({"budgets": [{"nodes": 0}], "replacement": {}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    let asked = conclusion(&as_admin(&sandbox, &["roll", POLICY, "--detach", "-o", "json"]).run().await?, 0)?;
    assert_eq!(asked["result"], "requested");
    let request = sandbox.policies().get(POLICY).await?.annotations().clone();

    let watcher = as_admin(&sandbox, &["roll", POLICY, "--watch"]).spawn()?;
    let waits = async || Ok(watcher.stdout().contains("0 of 2 replaced; the budget allows no more"));
    sandbox.eventually("the wait is explained", waits).await?;
    sandbox.patch_policy(POLICY, json!({"budgets": [{"nodes": 2}]})).await?;

    assert!(watcher.wait_exit().await?.success());
    assert_says(&watcher.stdout(), "2 of 2 replaced");
    assert_says(&watcher.stdout(), "has no outdated node left");
    assert_eq!(retired(&sandbox).len(), 2);
    assert_eq!(*sandbox.policies().get(POLICY).await?.annotations(), request);
    Ok(())
}

#[tokio::test]
async fn a_policy_that_cannot_roll_is_refused_and_left_as_it_is() -> Result<()> {
    let (sandbox, _) = start(1).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    for (spec, why) in [
        (json!({"groups": {"names": [GROUP]}}), "no spec.replacement"),
        (json!({"mode": "Observe", "replacement": {}}), "mode is Observe"),
        (json!({"groups": {"names": [GROUP]}, "mode": "Paused", "replacement": {}}), "mode is Paused"),
        (json!({"replacement": {"maxAge": "1m"}}), "invalid: spec.replacement.maxAge"),
        (json!({"replacement": {}}), "no Auto Scaling group"),
    ] {
        sandbox.apply_policy(POLICY, spec).await?;
        let said = conclusion(&as_admin(&sandbox, &["roll", POLICY, "-o", "json"]).run().await?, 4)?;
        assert_says(&said["message"].to_string(), why);
    }
    assert!(sandbox.policies().get(POLICY).await?.annotations().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_halted_roll_is_explained_and_its_node_is_restored_only_by_force() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    let node = &old[0].name;
    release(&sandbox, Image::never_joins());
    apply(&sandbox, on_drift(1, json!({"readyTimeout": "1s"}))).await?;
    let vacate = sandbox.policy_controller().start().await?;
    wait_phase(&sandbox, 1, "Launching").await?;
    wait_reason(&sandbox, "Halted", "ReplacementNotReady").await?;

    let said = conclusion(&as_admin(&sandbox, &["roll", POLICY, "--watch", "-o", "json"]).run().await?, 3)?;
    assert_eq!(said["result"], "halted");
    let status = conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 3)?;
    let (row, policy) = (&status["nodes"][0], &status["policies"][0]);
    assert_eq!(
        [&row["phase"], &row["retirement"]["reason"], &policy["state"]],
        ["launching", "Drifted", "ReplacementNotReady"]
    );
    let shows_the_wait = async || {
        let table = on_laptop(&sandbox, &["status"]).run().await?.stdout;
        let words = ["retirement (Drifted, policy fleet)", "a Ready replacement", "Policy fleet needs attention"];
        Ok(words.iter().all(|words| table.contains(words)))
    };
    sandbox.eventually("the table says what it waits for", shows_the_wait).await?;

    let refusal = conclusion(&on_laptop(&sandbox, &["restore", node, "-o", "json"]).run().await?, 4)?;
    assert_says(&refusal["message"].to_string(), "policy fleet is retiring it (Drifted)");
    vacate.kill();
    let forced = conclusion(&on_laptop(&sandbox, &["restore", node, "--force", "-o", "json"]).run().await?, 0)?;
    assert_says(&forced["message"].to_string(), "may be in Standby");
    let status = conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 3)?;
    assert_eq!(status["nodes"], json!([]));
    Ok(())
}

#[tokio::test]
async fn status_says_what_keeps_a_node_from_scale_down() -> Result<()> {
    let (sandbox, nodes) = start(2).await?;
    sandbox.grant("", "namespaces", &["list", "watch"]).await?;
    sandbox.grant("", "persistentvolumeclaims", &["list", "watch"]).await?;
    sandbox.grant("", "persistentvolumes", &["list", "watch"]).await?;
    sandbox.grant("storage.k8s.io", "csinodes", &["list", "watch"]).await?;
    let protected = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    sandbox.patch_node(&nodes[0], protected).await?;
    apply(&sandbox, json!({"scaleDown": {"ignoreOtherScalers": true}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    let shows_it = async || {
        let table = on_laptop(&sandbox, &["status"]).run().await?.stdout;
        Ok(table.lines().any(|line| line.starts_with(&nodes[0].name) && line.contains("do-not-disrupt")))
    };
    sandbox.eventually("the table says what keeps the node", shows_it).await?;
    let status = conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 0)?;
    assert_eq!(status["policies"][0]["kept"][0]["node"], nodes[0].name);
    Ok(())
}

#[tokio::test]
async fn status_lists_a_policys_launches() -> Result<()> {
    let (sandbox, _) = start(1).await?;
    apply(&sandbox, json!({"capacity": {"fallback": {"groups": ["spare"]}}})).await?;
    let time = Timestamp::now() - Duration::from_hours(3);
    let mut launches = json!([
        {"token": "a", "instance": "i-0abc0001", "ready": time},
        {"token": "b", "instance": "i-0abc0002"},
        {"token": "c", "failure": "InsufficientInstanceCapacity"},
        {"token": "d"},
    ]);
    let shared = json!({
        "group": "spare", "zone": "us-east-1a", "purpose": "Fallback", "forGroup": GROUP,
        "requested": time, "since": time,
    });
    for launch in launches.as_array_mut().into_iter().flatten().filter_map(|launch| launch.as_object_mut()) {
        launch.extend(shared.as_object().cloned().unwrap_or_default());
    }
    let patch = Patch::Merge(json!({"status": {"launches": launches}}));
    sandbox.policies().patch_status(POLICY, &PatchParams::default(), &patch).await?;

    let table = on_laptop(&sandbox, &["status"]).run().await?.stdout;

    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for (instance, state) in
        [("i-0abc0001", "ready"), ("i-0abc0002", "starting"), ("-", "failed: Insufficient"), ("-", "requested")]
    {
        assert_says(&words, &format!("{instance} fleet Fallback for workers spare us-east-1a 3h {state}"));
    }
    let status = conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 0)?;
    assert_eq!(status["policies"][0]["launches"], launches);
    Ok(())
}
