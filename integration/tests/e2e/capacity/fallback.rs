//! Launching in other groups.

use std::time::Duration;

use serde_json::{Value, json};
use vacate_sandbox::{
    Event, Result, Sandbox, Worker,
    aws::{Fault, GROUP, Hook, Image, Launch, Pool},
};

use super::support::*;

const LAUNCH: &str = "autoscaling:LaunchInstances";

/// Two full nodes, no spot capacity, and an empty [`SPARE`].
pub async fn start_exhausted(image: Image) -> Result<(Sandbox, Vec<Worker>)> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    sandbox.add_group_of(SPARE, 0, image, |_| {}).await?;
    sandbox.aws.exhaust(Pool::spot());
    Ok((sandbox, workers))
}

async fn wait_ledger(sandbox: &Sandbox, what: &str, holds: impl Fn(&[Value]) -> bool) -> Result<Value> {
    Ok(wait_status(sandbox, POLICY, what, |status| holds(list(status, "launches"))).await?["launches"].take())
}

#[tokio::test]
async fn the_fallback_launches_in_the_zone_of_the_volume_and_passes_over_a_failing_group() -> Result<()> {
    let (sandbox, workers) = start(2, |_| {}).await?;
    sandbox.add_stateful_set("db", ZONES[1]).cpus(1).await?;
    fill(&sandbox, 2 * SLOTS - 1).await?;
    for group in ["first", SPARE] {
        sandbox.add_group_of(group, 0, slow_image(), |_| {}).await?;
    }
    sandbox.aws.exhaust(Pool::spot());
    sandbox.aws.exhaust(Pool::of_group("first"));
    let vacate = run(&sandbox, with_fallback(json!({"groups": ["first", SPARE]}))).await?;
    let before = pods(&sandbox).await?;

    sandbox.aws.interrupt(&workers[1].instance);

    let new = wait_launched(&sandbox, SPARE, &[], 1).await?;
    assert_eq!((sandbox.aws.instance(&new[0].instance).zone.as_str(), sandbox.journal.evicted().len()), (ZONES[1], 0));
    let shortage = |it: &Value| it["conditions"].to_string().contains("make up for 1: Could not launch Spot");
    wait_status(&sandbox, POLICY, "the shortage is explained", shortage).await?;
    assert!(wait_reason(&sandbox, "FallbackReady", "LaunchFailed").await?.starts_with("group first in us-east-1b"));
    come_up(&sandbox, &new).await?;
    wait_terminated(&sandbox, &workers[1]).await?;
    wait_ready(&sandbox, 2 * SLOTS - 1).await?;
    let is_moved = |it: &Event| matches!(it, Event::PodReady { pod, node } if pod == "db-0" && *node == new[0].name);
    sandbox.wait_for("the volume's pod runs on the new node", is_moved).await?;
    expect_none_refused(&sandbox, &before).await?;
    let metrics = vacate.metrics().await?;
    let launches = |outcome| metrics.count("vacate_launches_total", &[("purpose", "fallback"), ("outcome", outcome)]);
    assert_eq!(
        [launches("launched"), launches("failed"), metrics.count("vacate_policy_nodes", &[("state", "fallback")])],
        [1; 3]
    );
    assert_eq!((events(&sandbox, "LaunchedInstance").await?.len(), sandbox.aws.capacity(GROUP).desired), (1, 2));
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_and_a_crash_leave_one_instance() -> Result<()> {
    let (sandbox, workers) = start_exhausted(slow_image()).await?;
    sandbox.aws.inject(LAUNCH, Fault::LostReply);
    let first = run(&sandbox, with_fallback(json!({}))).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    sandbox.eventually("the call is made", async || Ok(sandbox.aws.members(SPARE).len() == 1)).await?;
    first.kill();
    let stored = wait_ledger(&sandbox, "the launch was stored", |launches| launches.len() == 1).await?;
    assert_eq!(stored[0]["instance"], Value::Null);
    sandbox.aws.recover("*");

    let _second = controller(&sandbox).start().await?;

    let ledger = wait_ledger(&sandbox, "the instance is known", |launches| launches[0]["instance"].is_string()).await?;
    let new = wait_launched(&sandbox, SPARE, &[], 1).await?;
    assert_eq!((&ledger[0]["token"], &ledger[0]["instance"]), (&stored[0]["token"], &json!(new[0].instance)));
    assert_eq!(sandbox.journal.evicted().len(), 0);
    Ok(())
}

#[tokio::test]
async fn nothing_is_launched_that_cannot_be_stored_first() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    let _vacate = run(&sandbox, with_fallback(json!({}))).await?;
    sandbox.revoke("disruptionpolicies/status", "patch").await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_evictions(&sandbox, SLOTS).await?;
    assert_eq!(sandbox.aws.calls(LAUNCH), 0);
    sandbox.grant("vacate.dev", "disruptionpolicies/status", &["patch"]).await?;
    wait_launched(&sandbox, SPARE, &[], 1).await?;
    wait_ready(&sandbox, 2 * SLOTS).await
}

#[tokio::test]
async fn a_short_group_whose_pods_have_room_launches_nothing() -> Result<()> {
    let (sandbox, workers) = start(2, |_| {}).await?;
    fill(&sandbox, 2).await?;
    sandbox.add_group_of(SPARE, 0, image(), |_| {}).await?;
    sandbox.aws.exhaust(Pool::spot());
    let _vacate = run(&sandbox, with_fallback(json!({}))).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_reason(&sandbox, "CapacityShort", "LaunchOverdue").await?;
    wait_ready(&sandbox, 2).await?;
    wait_launched(&sandbox, SPARE, &[], 0).await.map(drop)
}

#[tokio::test]
async fn pending_pods_get_a_node_although_their_group_has_none_left_and_observing_only_says_so() -> Result<()> {
    let (sandbox, _) = start(0, |_| {}).await?;
    sandbox.add_group_of(SPARE, 0, image().label("pool", "workers"), |_| {}).await?;
    let selector = |spec: &mut k8s_openapi::api::core::v1::PodSpec| {
        spec.node_selector = Some([("pool".into(), "workers".into())].into());
    };
    sandbox.add_deployment("web", 2).cpus(1).spec(selector).no_wait().await?;
    sandbox.aws.exhaust(Pool::spot());
    sandbox.aws.set_desired(GROUP, 1);
    apply(&sandbox, json!({"mode": "Observe", "capacity": {"fallback": {"groups": [SPARE], "after": "1s"}}})).await?;
    let _vacate = controller(&sandbox).start().await?;

    let status = wait_status(&sandbox, POLICY, "it tells", |it| !list(it, "wouldLaunch").is_empty()).await?;
    assert_eq!(
        status["wouldLaunch"],
        json!([{"group": SPARE, "zone": ZONES[0], "purpose": "Fallback", "forGroup": GROUP}])
    );
    wait_launched(&sandbox, SPARE, &[], 0).await?;

    sandbox.patch_policy(POLICY, json!({"mode": "Act"})).await?;

    wait_ready(&sandbox, 2).await?;
    wait_launched(&sandbox, SPARE, &[], 1).await?;
    wait_status(&sandbox, POLICY, "nothing is imagined", |it| list(it, "wouldLaunch").is_empty()).await.map(drop)
}

#[tokio::test]
async fn groups_that_cannot_be_used_are_named_and_no_pod_waits_for_them() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    sandbox
        .add_group("scaled", 0, |it| drop(it.tags.insert("k8s.io/cluster-autoscaler/enabled".into(), "true".into())))
        .await?;
    sandbox.add_group("old", 0, |it| it.launch = Some(Launch::Configuration("old".into()))).await?;
    sandbox.aws.exhaust(Pool::spot());
    let _vacate = run(&sandbox, with_fallback(json!({"groups": ["scaled", "old", "typo"]}))).await?;

    let message = wait_reason(&sandbox, "FallbackReady", "GroupUnusable").await?;
    for words in ["cluster-autoscaler manages it", "old has a launch configuration", "typo is not found"] {
        assert!(message.contains(words), "{message}");
    }
    sandbox.aws.interrupt(&workers[0].instance);
    wait_evictions(&sandbox, SLOTS).await?;
    assert_eq!(sandbox.aws.calls(LAUNCH), 0);
    Ok(())
}

#[tokio::test]
async fn a_denied_launch_is_warned_of_once_and_the_drain_goes_on() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.deny(LAUNCH);
    let vacate = run(&sandbox, with_fallback(json!({}))).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_evictions(&sandbox, SLOTS).await?;
    assert!(wait_reason(&sandbox, "FallbackReady", "LaunchFailed").await?.contains("AccessDenied"));
    wait_launched(&sandbox, SPARE, &[], 0).await?;
    assert!(sandbox.aws.calls(LAUNCH) <= ZONES.len());
    assert_warned_once(&vacate, LAUNCH);
    Ok(())
}

#[tokio::test]
async fn denied_activities_cost_only_the_explanation() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.deny("autoscaling:DescribeScalingActivities");
    let vacate = run(&sandbox, with_fallback(json!({}))).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_launched(&sandbox, SPARE, &[], 1).await?;
    assert!(!wait_reason(&sandbox, "CapacityShort", "LaunchOverdue").await?.contains("Could not launch"));
    assert_warned_once(&vacate, "autoscaling:DescribeScalingActivities");
    Ok(())
}

#[tokio::test]
async fn denied_scaling_policies_cost_only_the_fallback() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.deny("autoscaling:DescribePolicies");
    let vacate = run(&sandbox, with_fallback(json!({}))).await?;
    assert!(wait_reason(&sandbox, "FallbackReady", "GroupUnusable").await?.contains("cannot be read"));

    sandbox.aws.interrupt(&workers[0].instance);

    wait_terminated(&sandbox, &workers[0]).await?;
    assert_eq!((put_in_standby(&sandbox).len(), sandbox.aws.calls(LAUNCH)), (1, 0));
    assert_warned_once(&vacate, "autoscaling:DescribePolicies");
    Ok(())
}

#[tokio::test]
async fn a_launch_that_never_joins_is_removed_and_the_next_group_is_tried() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.add_group_of("broken", 0, Image::never_joins(), |group| group.zones.truncate(1)).await?;
    let mut spec = with_fallback(json!({"groups": ["broken", SPARE]}));
    spec["replacement"] = json!({"readyTimeout": "6s"});
    let _vacate = run(&sandbox, spec).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_spare(&sandbox, 1).await?;
    wait_in_service(&sandbox, "broken", 0).await?;
    assert_eq!(sandbox.aws.capacity("broken").desired, 0);
    let has_failed = |launches: &[Value]| launches[0]["failure"] == "its instance went before it was Ready";
    wait_ledger(&sandbox, "the launch has failed", has_failed).await?;
    wait_launched(&sandbox, SPARE, &[], 1).await?;
    wait_ready(&sandbox, 2 * SLOTS).await
}

#[tokio::test]
async fn a_second_loss_falls_back_after_the_autoscaler_has_cancelled_the_first() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.edit_group(GROUP, |it| drop(it.tags.insert("k8s.io/cluster-autoscaler/enabled".into(), "true".into())));
    let _vacate = run(&sandbox, with_fallback(json!({}))).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    wait_launched(&sandbox, SPARE, &[], 1).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_ready(&sandbox, 2 * SLOTS).await?;
    sandbox.aws.set_desired(GROUP, 1);
    wait_reason(&sandbox, "CapacityShort", "AwaitingReturn").await?;

    sandbox.aws.interrupt(&workers[1].instance);

    wait_spare(&sandbox, 2).await
}

#[tokio::test]
async fn a_group_whose_launch_hook_abandons_every_instance_is_passed_over() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    let mut hook = Hook::launch("join");
    hook.heartbeat_timeout = Duration::from_secs(3);
    sandbox
        .add_group_of("broken", 0, Image::never_joins(), |group| {
            group.zones.truncate(1);
            group.hooks = vec![hook];
        })
        .await?;
    let mut spec = with_fallback(json!({"groups": ["broken", SPARE]}));
    spec["replacement"] = json!({"readyTimeout": "6s"});
    let _vacate = run(&sandbox, spec).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_spare(&sandbox, 1).await?;
    sandbox.eventually("the group stops launching", async || Ok(sandbox.aws.capacity("broken").desired == 0)).await
}

#[tokio::test]
async fn a_launch_that_dies_before_it_is_ready_and_cannot_be_replaced_is_passed_over() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.add_group_of("first", 0, slow_image(), |group| group.zones.truncate(1)).await?;
    let mut spec = with_fallback(json!({"groups": ["first", SPARE]}));
    spec["replacement"] = json!({"readyTimeout": "10s"});
    let _vacate = run(&sandbox, spec).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    let first = wait_launched(&sandbox, "first", &[], 1).await?;

    sandbox.aws.exhaust(Pool::of_group("first"));
    sandbox.aws.reclaim(&first[0].instance);

    wait_spare(&sandbox, 1).await
}

#[tokio::test]
async fn a_throttled_launch_is_reported_and_waits_while_the_policy_is_paused() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.inject(LAUNCH, Fault::Throttle);
    let _vacate = run(&sandbox, with_fallback(json!({}))).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    sandbox.eventually("the call is repeated", async || Ok(sandbox.aws.calls(LAUNCH) >= 4)).await?;
    assert!(wait_reason(&sandbox, "FallbackReady", "LaunchFailed").await?.contains("the call is repeated"));
    sandbox.patch_policy(POLICY, json!({"mode": "Paused"})).await?;
    wait_status(&sandbox, POLICY, "the pause is seen", |it: &Value| it["observedGeneration"] == 2).await?;

    sandbox.aws.recover("*");

    let none = async || Ok(sandbox.workers(SPARE).is_empty());
    sandbox.consistently(A_WHILE * 5, "nothing is launched", none).await?;
    sandbox.patch_policy(POLICY, json!({"mode": "Act"})).await?;
    wait_launched(&sandbox, SPARE, &[], 1).await.map(drop)
}

#[tokio::test]
async fn at_the_default_poll_a_fallback_loses_no_pod() -> Result<()> {
    let (sandbox, workers) = start_exhausted(slow_image()).await?;
    let slow = controller(&sandbox).without_env("GROUP_POLL_INTERVAL");
    let _vacate = run_as(&sandbox, with_fallback(json!({"after": "5s"})), slow).await?;
    let before = pods(&sandbox).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    come_up(&sandbox, &wait_launched(&sandbox, SPARE, &[], 1).await?).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_ready(&sandbox, 2 * SLOTS).await?;
    expect_none_refused(&sandbox, &before).await
}
