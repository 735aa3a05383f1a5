//! Notices that are misdated, late or follow a weaker one, and records from a later release.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_sandbox::{
    Result, Sandbox,
    aws::{GROUP, Transition},
    messages,
};

use crate::{
    queue::support::{RECORD, node_with_pod, node_with_protected_pod, wait_metric},
    stages::support::{controller, wait_event},
};

#[tokio::test]
async fn a_spot_deadline_is_at_most_two_minutes_from_receipt() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let _vacate = sandbox.controller().start().await?;

    for (pod, clock_ahead) in [("a", Duration::from_secs(50)), ("b", Duration::from_hours(1))] {
        let node = node_with_protected_pod(&sandbox, pod).await?;
        sandbox
            .aws
            .send(messages::spot(&node.instance).with("/time", format!("{:.0}", Timestamp::now() + clock_ahead)));

        sandbox.wait_blocked(&node, "budget").await?;
        let record = sandbox.record(&node).await?;
        let deadline: Timestamp = record["reasons"][0]["deadline"].as_str().context("it has no deadline")?.parse()?;
        let left = deadline.duration_since(Timestamp::now()).as_secs();
        assert!(left <= 120, "the deadline is {left} s away");
    }
    Ok(())
}

#[tokio::test]
async fn the_sweep_drains_a_terminating_instance_before_its_hook_begins() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (announced, lost) = (node_with_pod(&sandbox, "a").await?, node_with_pod(&sandbox, "b").await?);
    let _vacate = sandbox.controller().args(["--sweep-interval=1s", "--lifecycle-hook-names=drain"]).start().await?;

    // As while load balancers drain.
    for node in [&announced, &lost] {
        sandbox.aws.edit_instance(&node.instance, |instance| instance.lifecycle_state = "Terminating");
        sandbox.wait_drained(node).await?;
    }

    sandbox.aws.scale_in(&announced.instance);
    sandbox.aws.start_lifecycle(&lost.instance, Transition::Terminate);
    sandbox.expect_hook_after_pods(&announced).await?;
    sandbox.expect_hook_after_pods(&lost).await
}

#[tokio::test]
async fn a_record_from_a_later_release_is_resumed_and_its_unknown_parts_are_kept() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
    let now = Timestamp::now();
    let unknown =
        json!({"kind": "zonal-shift", "zone": "a", "id": "2", "sent": now, "stage": "scheduled", "since": now});
    let hook = json!({
        "kind": "terminate-hook", "group": GROUP, "hook": "drain", "id": "1", "sent": now, "stage": "open",
        "since": now, "attempt": 3,
    });
    let later = json!({"version": 1, "instance": node.instance, "reasons": [unknown, hook], "owner": {"team": "blue"}});
    sandbox.patch_node(&node, json!({"metadata": {"annotations": {RECORD: later.to_string()}}})).await?;

    let _vacate = sandbox.controller().args(["--sweep-interval=0"]).start().await?;

    sandbox.expect_vacated(&node).await?;
    let reason = |record: &Value, kind: &str| {
        record["reasons"].as_array().into_iter().flatten().find(|it| it["kind"] == kind).cloned().unwrap_or_default()
    };
    let rewritten = async || Ok(reason(&sandbox.record(&node).await?, "terminate-hook")["stage"] == "settled");
    sandbox.eventually("the record is rewritten", rewritten).await?;
    let record = sandbox.record(&node).await?;
    assert_eq!(reason(&record, "zonal-shift"), unknown);
    assert_eq!(reason(&record, "terminate-hook")["attempt"], 3);
    assert_eq!(record["owner"], later["owner"]);
    Ok(())
}

#[tokio::test]
async fn a_spot_warning_after_a_rebalance_that_only_cordoned_shows_as_a_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;
    let node = sandbox.add_group(GROUP, 1, |_| {}).await?.remove(0);
    sandbox.add_pod("web", &node).held().await?;
    sandbox.apply_policy("spot", json!({"groups": {"names": [GROUP]}, "rebalance": {"action": "Cordon"}})).await?;
    let vacate = controller(&sandbox, &["--enable-policies"]).start().await?;
    sandbox.eventually("the policy applies", async || Ok(sandbox.policy_status("spot").await?["nodes"] == 1)).await?;
    let phase = async || {
        let status = sandbox.controller().args(["status", "-o", "json"]).run().await?.stdout;
        anyhow::Ok(serde_json::from_str::<Value>(&status)?["nodes"][0]["phase"].clone())
    };
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.eventually("it shows as cordoned", async || Ok(phase().await? == "cordoned")).await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.wait_evicted("web").await?;
    let opened = async || Ok(sandbox.record(&node).await?.to_string().contains("spot-interruption"));
    sandbox.eventually("the warning is recorded", opened).await?;
    assert_eq!(phase().await?, "draining");
    wait_metric(&sandbox, &vacate, "vacate_drains_in_progress", &[], 1).await?;

    sandbox.release("web").await?;
    sandbox.eventually("it shows as drained", async || Ok(phase().await? == "drained")).await?;
    wait_event(&sandbox, &node, "CordonAndDrain", "drained").await?;
    let drained = [("kind", "spot-interruption"), ("outcome", "drained")];
    wait_metric(&sandbox, &vacate, "vacate_notices_total", &drained, 1).await?;
    let metrics = vacate.metrics().await?;
    assert_eq!(
        ["cordoned", "drained"].map(|it| metrics.count("vacate_node_outcomes_total", &[("outcome", it)])),
        [1, 1]
    );
    Ok(())
}
