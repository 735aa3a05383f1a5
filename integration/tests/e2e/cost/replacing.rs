//! A move into an empty group, and backing out of one.

use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use vacate_sandbox::{
    Event, Health, Result, Sandbox, Worker,
    aws::{GROUP, Image, Pool, TypeOverride},
};

use super::support::*;

/// One m5.4xlarge whose three pods would fit on an m5.xlarge.
async fn start_oversized() -> Result<(Sandbox, Worker)> {
    let (sandbox, mut workers) = start(1, "m5.4xlarge").await?;
    sandbox.add_deployment("web", 3).cpus(1).await?;
    Ok((sandbox, workers.remove(0)))
}

async fn wait_new_node(sandbox: &Sandbox) -> Result<Worker> {
    let is_new = |it: &Event| matches!(it, Event::NodeJoined { node, .. } if sandbox.workers(CHEAP).iter().any(|it| it.name == *node));
    let joined = async || Ok(sandbox.journal.since(0).iter().any(|entry| is_new(&entry.event)));
    sandbox.eventually("the new node has joined", joined).await?;
    Ok(sandbox.workers(CHEAP).remove(0))
}

/// Waits until the one instance that was launched is gone again, with nothing else changed.
async fn expect_rolled_back(sandbox: &Sandbox, old: Worker, why: &str) -> Result<()> {
    wait_event(sandbox, "LaunchFailed", why).await?;
    sandbox.eventually("the new instance is gone", async || Ok(sandbox.workers(CHEAP).is_empty())).await?;
    wait_passed_over(sandbox, "a move into it has failed").await?;
    expect_rest(sandbox, [1, 0]).await?;
    assert_eq!((launches(sandbox), sandbox.journal.evicted().len()), (1, 0));
    expect_all_untouched(sandbox, &[old]).await
}

#[tokio::test]
async fn the_docs_example_is_shown_first_and_then_made_once() -> Result<()> {
    let (sandbox, workers) = start(2, "m5.4xlarge").await?;
    let (full, light) = (&workers[0], &workers[1]);
    sandbox.add_deployment("batch", 15).spec(preferring(full)).cpus(1).await?;
    sandbox.add_deployment("web", 3).cpus(1).await?;
    add_cheap(&sandbox, Image { health: Some(Health::NotReady), ..Image::of_type("m5.xlarge") }, |_| {}).await?;
    // Cheaper again, and too small.
    sandbox.add_group_of("tiny", 0, Image::of_type("m5.large"), |_| {}).await?;
    let mut spec = replacing();
    (spec["mode"], spec["groups"]["names"]) = (json!("Observe"), json!([GROUP, CHEAP, "tiny"]));
    sandbox.apply_policy(POLICY, spec).await?;
    let vacate = run(&sandbox).await?;

    let mut pods: Vec<_> = sandbox.pods_left(light).await?.iter().map(|pod| format!("default/{pod}")).collect();
    pods.sort();
    let listed = json!({"nodes": [light.name], "group": CHEAP, "zone": "us-east-1a", "monthlySaving": 420.48, "restarts": 3, "pods": pods});
    wait_counts(
        &sandbox,
        json!({"moves": [listed], "cost": {"hourly": 1.536, "unpricedNodes": 0, "openSavings": 0.576}}),
    )
    .await?;
    assert!(wait_reason(&sandbox, "Progressing", "Observing").await?.contains("would replace"));
    wait_metric(&sandbox, &vacate, "vacate_policy_open_savings", &[], 0.576).await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_eligible_nodes", &[("reason", "Underutilized")], 1.0).await?;
    let metrics = vacate.metrics().await?;
    let scores = ["sum", "count"].map(|part| metrics.value(&format!("vacate_policy_move_score_{part}"), &[]).unwrap());
    assert!((scores[0] / scores[1] - 1.875).abs() < 1e-9, "{scores:?}");
    assert!(metrics.count("vacate_policy_evaluation_duration_seconds_count", &[("kind", "scale-down")]) > 0);
    let shown = sandbox.controller().args(["status"]).run().await?.stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    for row in [
        "fleet 1121.28 420.48 0".to_owned(),
        format!("{} fleet cheap (us-east-1a) 420.48 3 {}, {} and 1 more", light.name, pods[0], pods[1]),
    ] {
        assert!(shown.contains(&row), "{shown}");
    }
    assert_eq!(sandbox.aws.calls(LAUNCH), 0);

    sandbox.patch_policy(POLICY, json!({"mode": "Act"})).await?;
    let new = wait_new_node(&sandbox).await?;
    wait_reason(&sandbox, "Progressing", "Moving").await?;
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &workers).await?;

    sandbox.set_health(&new, Health::Ready).await?;
    wait_terminated(&sandbox, light).await?;
    wait_event(&sandbox, "Consolidated", "with a node of group cheap, which saves 0.576 an hour").await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_savings_total", &[], 0.576).await?;
    wait_ready(&sandbox, 3).await?;
    expect_rest(&sandbox, [1, 1]).await?;
    assert_eq!((launches(&sandbox), sandbox.journal.evicted().len()), (1, 3));

    // Not even when the new node turns out too large, so soon after.
    let one = Patch::Merge(json!({"spec": {"replicas": 1}}));
    Api::<Deployment>::default_namespaced(sandbox.client.clone()).patch("web", &PatchParams::default(), &one).await?;
    wait_kept(&sandbox, &new, "first hour").await?;
    expect_rest(&sandbox, [1, 1]).await
}

#[tokio::test]
async fn a_node_that_is_not_as_its_template_said_is_removed_and_nothing_else_changes() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    add_cheap(&sandbox, Image { taints: vec!["dedicated".into()], ..Image::of_type("m5.xlarge") }, |_| {}).await?;
    sandbox.apply_policy(POLICY, replacing()).await?;
    let vacate = run(&sandbox).await?;

    expect_rolled_back(&sandbox, old, "does not tolerate the taints").await?;
    wait_metric(
        &sandbox,
        &vacate,
        "vacate_launches_total",
        &[("purpose", "consolidation"), ("outcome", "failed")],
        1.0,
    )
    .await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_savings_total", &[], 0.0).await
}

#[tokio::test]
async fn an_instance_that_never_joins_is_removed() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    add_cheap(&sandbox, Image { health: None, ..Image::of_type("m5.xlarge") }, |_| {}).await?;
    let mut spec = replacing();
    spec["replacement"] = json!({"readyTimeout": "2s"});
    sandbox.apply_policy(POLICY, spec).await?;
    let _vacate = run(&sandbox).await?;

    expect_rolled_back(&sandbox, old, "before it was Ready").await
}

#[tokio::test]
async fn a_move_that_the_policy_no_longer_asks_for_is_undone() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    add_cheap(&sandbox, Image { health: Some(Health::NotReady), ..Image::of_type("m5.xlarge") }, |_| {}).await?;
    sandbox.apply_policy(POLICY, replacing()).await?;
    let _vacate = run(&sandbox).await?;
    let new = wait_new_node(&sandbox).await?;

    sandbox.apply_policy(POLICY, json!({"groups": {"names": [GROUP]}})).await?;
    wait_counts(&sandbox, json!({})).await?;
    sandbox.set_health(&new, Health::Ready).await?;
    sandbox
        .within(std::time::Duration::from_secs(60), "the new instance is gone", async || {
            Ok(sandbox.workers(CHEAP).is_empty())
        })
        .await?;
    assert_eq!(sandbox.aws.capacity(CHEAP).desired, 0);
    expect_all_untouched(&sandbox, &[old]).await
}

#[tokio::test]
async fn a_launch_that_fails_is_not_repeated() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    add_cheap(&sandbox, Image::of_type("m5.xlarge"), |_| {}).await?;
    sandbox.aws.exhaust(Pool::of_group(CHEAP));
    sandbox.apply_policy(POLICY, replacing()).await?;
    let _vacate = run(&sandbox).await?;

    expect_rolled_back(&sandbox, old, "InsufficientInstanceCapacity").await
}

#[tokio::test]
async fn a_mixed_spot_group_must_suit_on_every_type_and_is_priced_at_the_dearest() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    let types = |kinds: &[&str]| kinds.iter().map(|it| TypeOverride { kind: (*it).into(), launch: None }).collect();
    add_cheap(&sandbox, Image::of_type("m5.xlarge"), |group| {
        (group.spot, group.overrides) = (true, types(&["m5.xlarge", "m5.large"]));
    })
    .await?;
    sandbox.aws.set_spot_price("r5.xlarge", "us-east-1a", 0.168);
    let mut spec = replacing();
    spec["mode"] = json!("Observe");
    sandbox.apply_policy(POLICY, spec).await?;
    let _vacate = run(&sandbox).await?;
    wait_kept(&sandbox, &old, "no cheaper node").await?;
    wait_status(&sandbox, POLICY, "the group is known", |it| {
        list(it, "groups").iter().all(|it| it["passedOver"].is_null())
    })
    .await?;
    expect_rest(&sandbox, [1, 0]).await?;

    sandbox.aws.edit_group(CHEAP, |group| group.overrides = types(&["m5.xlarge", "r5.xlarge"]));
    wait_status(&sandbox, POLICY, "the move is listed", |status| status["moves"][0]["monthlySaving"] == 438)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_denied_lookup_costs_only_the_moves_and_says_so() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    add_cheap(&sandbox, Image::of_type("m5.xlarge"), |_| {}).await?;
    sandbox.aws.deny("ec2:DescribeInstanceTypes");
    sandbox.apply_policy(POLICY, replacing()).await?;
    let vacate = run(&sandbox).await?;

    wait_passed_over(&sandbox, "the size of m5.xlarge is not known: ec2:DescribeInstanceTypes").await?;
    sandbox.aws.send(vacate_sandbox::messages::spot(&old.instance));
    sandbox.wait_drained(&old).await?;
    assert_eq!((sandbox.aws.calls("ec2:DescribeInstanceTypes"), vacate.logs().matches("is denied").count()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn pods_do_not_land_on_the_next_node_of_their_move() -> Result<()> {
    let (sandbox, workers) = start(3, "m5.4xlarge").await?;
    for (name, worker) in ["one", "two", "three"].into_iter().zip(&workers) {
        sandbox.add_deployment(name, 1).spec(preferring(worker)).cpus(1).await?;
    }
    add_cheap(&sandbox, Image::of_type("m5.xlarge"), |_| {}).await?;
    let mut spec = replacing();
    spec["budgets"] = json!([{"nodes": 3}]);
    sandbox.apply_policy(POLICY, spec).await?;
    let _vacate = run(&sandbox).await?;

    wait_event(&sandbox, "Consolidated", "which saves 2.112 an hour").await?;
    expect_rest(&sandbox, [0, 1]).await?;
    assert_eq!(sandbox.journal.evicted().len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_new_node_that_breaks_once_ready_is_removed() -> Result<()> {
    let (sandbox, old) = start_oversized().await?;
    add_cheap(&sandbox, Image::of_type("m5.xlarge"), |_| {}).await?;
    let mut spec = replacing();
    // The look is put off until the node has broken, however slow the machine is.
    spec["scaleDown"]["settleTime"] = json!("1h");
    sandbox.apply_policy(POLICY, spec).await?;
    let _vacate = run(&sandbox).await?;
    wait_status(&sandbox, POLICY, "it is Ready", |it| it["launches"][0]["ready"].is_string()).await?;
    sandbox.set_health(&sandbox.workers(CHEAP)[0], Health::NotReady).await?;
    let sees_it = |it: &serde_json::Value| it["conditions"].to_string().contains("waiting for it to take pods");
    wait_status(&sandbox, POLICY, "it is seen to be broken", sees_it).await?;
    sandbox
        .patch_policy(
            POLICY,
            json!({"scaleDown": {"settleTime": "0s", "drainTimeout": "1s"}, "replacement": {"readyTimeout": "1s"}}),
        )
        .await?;

    expect_rolled_back(&sandbox, old, "waited too long for it to take pods").await
}
