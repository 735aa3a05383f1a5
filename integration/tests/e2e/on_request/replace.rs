//! `vacate replace`.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use vacate_sandbox::{
    Result, Sandbox,
    aws::{Capacity, GROUP},
};

use super::{as_admin, message, run, windows::opening_at};
use crate::{
    commands::{assert_says, conclusion},
    policies::{gatekeeper::Gatekeeper, support::*},
};

async fn annotations(sandbox: &Sandbox, policy: &str) -> Result<Vec<String>> {
    Ok(sandbox.policies().get(policy).await?.annotations().keys().cloned().collect())
}

#[tokio::test]
async fn two_nodes_that_are_asked_for_at_once_go_in_turn_and_leave_no_request() -> Result<()> {
    let (sandbox, old) = start(3).await?;
    sandbox.add_pod("web", &old[0]).await?;
    let closed = opening_at(Timestamp::now() + Duration::from_hours(6));
    apply(&sandbox, json!({"budgets": [{"nodes": 1}], "windows": closed})).await?;
    sandbox.apply_policy("other", json!({"groups": {"names": ["elsewhere"]}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    let [first, second] = [0, 1].map(|at| as_admin(&sandbox, &["replace", &old[at].name, "-o", "json"]));
    let outputs = tokio::try_join!(first.run(), second.run())?;

    for (output, node) in [outputs.0, outputs.1].iter().zip(&old) {
        let said = conclusion(output, 0)?;
        assert_eq!([&said["result"], &said["policy"], &said["instance"]], ["complete", POLICY, &node.instance]);
    }
    assert_eq!((retired(&sandbox).len(), most_at_once(&sandbox), sandbox.aws.capacity(GROUP).desired), (2, 1, 3));
    assert!(annotations(&sandbox, POLICY).await?.is_empty() && annotations(&sandbox, "other").await?.is_empty());
    wait_counts(&sandbox, json!({"requests": null})).await?;
    expect_replaced_first(&sandbox, 3, Duration::ZERO)?;
    expect_clean_terminations(&sandbox)?;
    expect_all_untouched(&sandbox, &old[2..]).await
}

#[tokio::test]
async fn a_request_waits_for_its_gate_and_can_be_withdrawn_and_the_next_clears_old_ones_away() -> Result<()> {
    let (sandbox, old) = start_with(3, |group| group.capacity = Some(Capacity { min: 0, desired: 3, max: 9 })).await?;
    let gates = Gatekeeper::start().await?;
    apply(&sandbox, json!({"replacement": {"gates": gates.gates(&["beforeDrain"])}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    let follower = as_admin(&sandbox, &["replace", &old[0].name]).spawn()?;
    sandbox.eventually("the phase is shown", async || Ok(follower.stdout().contains("BeforeDrain: retiring"))).await?;
    assert_says(&as_admin(&sandbox, &["status"]).run().await?.stdout, "TO BE REPLACED");

    assert_says(message(&run(&sandbox, &["replace", &old[0].name, "--cancel"], 0).await?), "It leaves Standby");

    assert_eq!(follower.wait_exit().await?.code(), Some(3));
    wait_counts(&sandbox, json!({"inProgress": [], "requests": null, "disrupted": 0})).await?;
    assert_eq!(sandbox.aws.capacity(GROUP).desired, 4);
    gates.open("beforeDrain");
    run(&sandbox, &["replace", &old[1].name, "--detach"], 0).await?;
    wait_status(&sandbox, POLICY, "it is done", |status| status["requests"][0]["state"] == "Done").await?;
    assert_says(message(&run(&sandbox, &["replace", &old[1].name, "--cancel"], 4).await?), "replaced already");
    run(&sandbox, &["replace", &old[2].name, "--detach"], 0).await?;
    assert_eq!(annotations(&sandbox, POLICY).await?, [format!("vacate.dev/replace.{}", old[2].instance)]);
    assert!(!retired(&sandbox).contains(&old[0].instance));
    Ok(())
}

#[tokio::test]
async fn a_node_that_no_acting_policy_covers_is_refused() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    let expect_refusal = async |why: &str| -> Result<()> {
        let said = run(&sandbox, &["replace", &old[0].name], 4).await?;
        assert_says(message(&said), why);
        assert_says(message(&said), &format!("vacate drain {}", old[0].name));
        Ok(())
    };
    expect_refusal("there is no DisruptionPolicy").await?;
    for (spec, why) in [
        (json!({"groups": {"names": [GROUP]}, "mode": "Observe"}), "its mode is Observe"),
        (json!({"groups": {"names": ["elsewhere"]}}), "is in none of its groups"),
        (json!({"groups": {"names": [GROUP]}, "nodeSelector": {"matchLabels": {"a": "b"}}}), "nodeSelector"),
    ] {
        sandbox.apply_policy(POLICY, spec).await?;
        expect_refusal(why).await?;
        assert!(annotations(&sandbox, POLICY).await?.is_empty());
    }
    expect_all_untouched(&sandbox, &old).await
}

#[tokio::test]
async fn a_request_that_no_controller_answers_is_taken_back() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    apply(&sandbox, json!({})).await?;
    let command = as_admin(&sandbox, &["replace", &old[0].name]).spawn()?;
    sandbox.within(Duration::from_mins(1), "it gives up", async || Ok(command.exit_status().is_some())).await?;
    assert_eq!(command.wait_exit().await?.code(), Some(4));
    assert_says(&command.stdout(), "no controller has answered");
    assert!(annotations(&sandbox, POLICY).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn under_a_crd_that_drops_the_answer_nothing_is_asked_for_and_a_pause_still_works() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    sandbox.outdate_policy_crd().await?;
    apply(&sandbox, json!({})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    let command = as_admin(&sandbox, &["replace", &old[0].name]).spawn()?;
    sandbox.within(Duration::from_mins(1), "it ends", async || Ok(command.exit_status().is_some())).await?;

    assert_eq!((command.wait_exit().await?.code(), retired(&sandbox)), (Some(4), vec![]), "{}", command.logs());
    assert_says(&command.stdout(), "apply the chart's crds/");
    assert!(annotations(&sandbox, POLICY).await?.is_empty());
    let check = sandbox.policy_controller().args(["check"]).run().await?;
    assert_says(&check.stdout, "the DisruptionPolicy CRD is an older release's");
    for command in ["pause", "resume"] {
        assert_eq!(run(&sandbox, &[command], 0).await?["policies"][0]["confirmed"], true);
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_was_drained_on_request_can_then_be_replaced() -> Result<()> {
    let (sandbox, old) = start(2).await?;
    sandbox.add_pod("web", &old[0]).await?;
    apply(&sandbox, json!({})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    run(&sandbox, &["drain", &old[0].name], 0).await?;

    assert_eq!(run(&sandbox, &["replace", &old[0].name], 0).await?["result"], "complete");

    assert_eq!((retired(&sandbox), sandbox.aws.capacity(GROUP).desired), (vec![old[0].instance.clone()], 2));
    Ok(())
}

#[tokio::test]
async fn nothing_that_a_kubelet_can_write_has_an_instance_replaced() -> Result<()> {
    let (sandbox, old) = start(2).await?;
    let (own, victim, now) = (&old[0], &old[1], Timestamp::now());
    apply(&sandbox, json!({"budgets": [{"nodes": 2}], "replacement": {}})).await?;
    let forger = sandbox.add_node().provider_id(&format!("aws:///us-east-1a/{}", victim.instance)).await?;
    let reason = json!({
        "kind": "retirement", "policy": POLICY, "reason": "Requested", "phase": "Admitted", "launchFirst": true,
        "id": "1", "sent": now, "stage": "scheduled", "since": now,
    });
    for (node, claimed) in [(own, own), (&forger, victim)] {
        let record = json!({"version": 1, "instance": claimed.instance, "reasons": [reason]});
        let request = json!({"node": victim.name, "requested": now});
        let key = format!("vacate.dev/replace.{}", victim.instance);
        let annotations = json!({vacate_core::RECORD_ANNOTATION: record.to_string(), key: request.to_string()});
        sandbox.patch_node(node, json!({"metadata": {"annotations": annotations}})).await?;
    }
    let _vacate = sandbox.policy_controller().start().await?;

    let said = run(&sandbox, &["replace", &forger.name], 4).await?;

    assert_says(message(&said), &format!("{} is not known to be the Node of {}", forger.name, victim.instance));
    expect_standstill(&sandbox).await?;
    assert!(put_in_standby(&sandbox).is_empty() && retired(&sandbox).is_empty());
    assert!(!sandbox.is_cordoned(victim).await?);
    Ok(())
}
