//! `vacate pause` and `vacate resume`.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use vacate_sandbox::{
    Budget, Controller, Event, Result, Sandbox, Worker,
    aws::{Fault, GROUP, Image, Pool},
    messages,
};

use super::{as_admin, message, run};
use crate::{
    capacity::support as capacity,
    commands::assert_says,
    policies::{gatekeeper::Gatekeeper, support::*},
    queue::support::A_WHILE,
};

/// A roll of one node, which has lost one of its two pods. The budget `pair` holds the other.
async fn mid_drain(terms: Value) -> Result<(Sandbox, Worker, Controller)> {
    let (sandbox, mut old) = start(1).await?;
    for pod in ["first", "second"] {
        sandbox.add_pod(pod, &old[0]).app("pair").await?;
    }
    sandbox.add_budget("pair", Budget::MinAvailable(1)).await?;
    apply(&sandbox, on_drift(1, terms)).await?;
    release(&sandbox, Image::default());
    let vacate = sandbox.policy_controller().start().await?;
    sandbox.wait_for("one pod is evicted", |event| matches!(event, Event::PodEvicted { .. })).await?;
    Ok((sandbox, old.remove(0), vacate))
}

async fn kubectl(sandbox: &Sandbox, args: &[&str]) -> Result<String> {
    let output = sandbox.run(Duration::from_secs(30), sandbox.command("kubectl")?.args(args)).await?;
    ensure!(output.status.success(), "{output:#?}");
    Ok(output.stdout)
}

async fn wait_gauge(sandbox: &Sandbox, vacate: &Controller, value: f64) -> Result<()> {
    let shows =
        async || Ok(vacate.metrics().await?.value("vacate_policy_paused", &[("policy", POLICY)]) == Some(value));
    sandbox.eventually(&format!("the gauge is {value}"), shows).await
}

#[tokio::test]
async fn a_drain_stops_and_stays_so_through_a_restart_and_a_sync_until_it_is_resumed() -> Result<()> {
    let (sandbox, node, vacate) = mid_drain(json!({})).await?;
    wait_gauge(&sandbox, &vacate, 0.0).await?;

    let said = run(&sandbox, &["pause"], 0).await?;
    assert_eq!(message(&said), format!("Policy fleet is paused until resumed; stopped: {} (Drifted).", node.name));
    sandbox.wait_uncordoned(&node).await?;
    sandbox.remove_budget("pair").await?;

    vacate.terminate().await?;
    let mut spec = on_drift(2, json!({}));
    spec["groups"] = json!({"names": [GROUP]});
    let metadata = json!({"name": POLICY, "annotations": {"team": "platform"}});
    let policy =
        json!({"apiVersion": "vacate.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": metadata, "spec": spec});
    let file = format!("--filename={}", sandbox.write_file("policy.json", policy.to_string())?.display());
    kubectl(&sandbox, &["apply", &file]).await?;
    kubectl(&sandbox, &["apply", "--server-side", "--force-conflicts", &file]).await?;
    let vacate = sandbox.policy_controller().start().await?;

    wait_reason(&sandbox, "Progressing", "Paused").await?;
    wait_gauge(&sandbox, &vacate, 1.0).await?;
    let table = kubectl(&sandbox, &["get", "disruptionpolicies"]).await?;
    assert!(table.contains(" Paused ") && table.trim_end().ends_with("resumed"), "{table}");
    assert_says(&as_admin(&sandbox, &["status"]).run().await?.stdout, "Policy fleet is paused until resumed.");
    assert_says(message(&run(&sandbox, &["roll", POLICY], 4).await?), "vacate resume fleet");
    assert_says(message(&run(&sandbox, &["replace", &node.name], 4).await?), "it is paused until resumed");
    expect_standstill(&sandbox).await?;
    assert_eq!((sandbox.journal.evicted().len(), retired(&sandbox).len()), (1, 0));

    assert_eq!(message(&run(&sandbox, &["resume", POLICY], 0).await?), "Policy fleet is resumed.");
    wait_terminated(&sandbox, &node).await?;
    wait_gauge(&sandbox, &vacate, 0.0).await?;
    expect_clean_terminations(&sandbox)
}

#[tokio::test]
async fn a_new_controller_stops_a_drain_without_waiting_for_auto_scaling() -> Result<()> {
    let (sandbox, node, vacate) = mid_drain(json!({})).await?;
    wait_phase(&sandbox, 1, "Draining").await?;
    vacate.terminate().await?;
    run(&sandbox, &["pause"], 3).await?;
    sandbox.aws.inject("autoscaling:DescribeAutoScalingGroups", Fault::Throttle);

    let _vacate = sandbox.policy_controller().start().await?;

    // The planner's silence would suspend it too, but says something else.
    let is_stopped =
        async || Ok(sandbox.waiting_for(&node).await?.is_some_and(|it| it.contains("the pause of policy")));
    sandbox.eventually("the node waits for the pause", is_stopped).await?;
    sandbox.wait_uncordoned(&node).await
}

#[tokio::test]
async fn a_new_controller_evicts_nothing_before_it_has_read_of_a_pause() -> Result<()> {
    let (sandbox, node, vacate) = mid_drain(json!({})).await?;
    wait_phase(&sandbox, 1, "Draining").await?;
    vacate.kill();
    vacate.wait_exit().await?;
    run(&sandbox, &["pause"], 3).await?;
    sandbox.remove_budget("pair").await?;
    // Otherwise the policies would usually be read before the first eviction, and this could not fail.
    sandbox.revoke("disruptionpolicies", "list").await?;
    sandbox.revoke("disruptionpolicies", "watch").await?;

    let _vacate = sandbox.policy_controller().start().await?;

    sandbox.consistently(A_WHILE, "one pod stays", async || Ok(sandbox.journal.evicted().len() == 1)).await?;
    assert_says(&sandbox.waiting_for(&node).await?.unwrap_or_default(), "the policies");
    sandbox.grant("vacate.dev", "disruptionpolicies", &["list", "watch"]).await?;
    sandbox.wait_uncordoned(&node).await?;
    assert_eq!((sandbox.journal.evicted().len(), retired(&sandbox).len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_stopped_removal_is_judged_again_before_it_goes_on() -> Result<()> {
    let (sandbox, nodes) = start(2).await?;
    sandbox.grant_pod_cache().await?;
    sandbox.add_pod("web", &nodes[0]).await?;
    let terms = json!({"after": "0s", "settleTime": "5s", "ignoreOtherScalers": true});
    apply(&sandbox, json!({"scaleDown": terms})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_phase(&sandbox, 1, "Settling").await?;

    run(&sandbox, &["pause"], 0).await?;
    assert_eq!(wait_phase(&sandbox, 1, "Admitted").await?, nodes[1..]);
    run(&sandbox, &["resume"], 0).await?;

    wait_phase(&sandbox, 1, "Settling").await?;
    wait_terminated(&sandbox, &nodes[1]).await
}

#[tokio::test]
async fn a_stopped_node_in_standby_is_drained_and_terminated_on_a_spot_warning() -> Result<()> {
    let (sandbox, node, _vacate) = mid_drain(json!({})).await?;
    run(&sandbox, &["pause"], 0).await?;
    sandbox.wait_uncordoned(&node).await?;
    sandbox.remove_budget("pair").await?;

    sandbox.aws.send(messages::spot(&node.instance));

    wait_terminated(&sandbox, &node).await?;
    assert_eq!((sandbox.journal.evicted().len(), sandbox.aws.capacity(GROUP).desired), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_warning_during_a_pause_still_gets_a_fallback_node() -> Result<()> {
    let (sandbox, workers) = capacity::start_full(2, |_| {}).await?;
    sandbox.add_group_of(capacity::SPARE, 0, capacity::slow_image(), |_| {}).await?;
    let _vacate = capacity::run(&sandbox, capacity::with_fallback(json!({}))).await?;
    run(&sandbox, &["pause"], 0).await?;
    sandbox.aws.exhaust(Pool::spot());

    sandbox.aws.interrupt(&workers[0].instance);

    let new = capacity::wait_launched(&sandbox, capacity::SPARE, &[], 1).await?;
    assert_eq!((put_in_standby(&sandbox), sandbox.journal.evicted()), (vec![workers[0].instance.clone()], vec![]));
    capacity::come_up(&sandbox, &new).await?;
    wait_terminated(&sandbox, &workers[0]).await
}

#[tokio::test]
async fn a_gate_has_its_whole_time_after_a_pause_that_expires() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    let gates = Gatekeeper::start().await?;
    let mut terms = json!({"gates": gates.gates(&["beforeDrain"])});
    terms["gates"]["beforeDrain"]["timeout"] = "6s".into();
    terms["gates"]["beforeDrain"]["onTimeout"] = "Continue".into();
    apply(&sandbox, on_drift(1, terms)).await?;
    release(&sandbox, Image::default());
    let _vacate = sandbox.policy_controller().start().await?;
    wait_phase(&sandbox, 1, "BeforeDrain").await?;

    let said = run(&sandbox, &["pause", POLICY, "--for", "8s"], 0).await?;
    assert_eq!(said["policies"][0]["confirmed"], true);
    assert_eq!(run(&sandbox, &["status"], 0).await?["policies"][0]["pausedUntil"], said["policies"][0]["pausedUntil"]);

    wait_reason(&sandbox, "Paused", "Resumed").await?;
    sandbox.consistently(A_WHILE, "the gate is waited for", async || Ok(!sandbox.is_cordoned(&old[0]).await?)).await?;
    gates.open("beforeDrain");
    wait_terminated(&sandbox, &old[0]).await
}

#[tokio::test]
async fn a_pause_needs_no_controller_and_resuming_does_not_lift_the_mode() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    assert_eq!(run(&sandbox, &["pause"], 0).await?["result"], "unchanged");
    apply(&sandbox, on_drift(1, json!({}))).await?;
    sandbox.apply_policy("other", json!({"mode": "Paused"})).await?;
    release(&sandbox, Image::default());
    for (args, code) in [(["pause", "absent"], 1), (["pause", "--for=0s"], 2)] {
        assert_eq!(as_admin(&sandbox, &args).run().await?.status.code(), Some(code));
    }

    let said = run(&sandbox, &["pause"], 3).await?;
    assert_eq!(message(&said).matches("no controller has confirmed").count(), 2, "{said}");
    assert_eq!(run(&sandbox, &["status"], 0).await?["policies"][0]["pausedUntil"], "resumed");

    let _vacate = sandbox.policy_controller().start().await?;
    wait_counts(&sandbox, json!({"outdated": 1, "inProgress": []})).await?;
    let said = run(&sandbox, &["resume", "other"], 0).await?;
    assert_eq!(message(&said), "Policy other is resumed. It still starts nothing, as its spec.mode is Paused.");
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &old).await
}
