//! `waitForRoom`.

use std::time::Duration;

use serde_json::json;
use vacate_sandbox::{
    Budget, Event, Result, Verdict,
    aws::{Fault, GROUP, Interruption, Pool},
};

use super::support::*;
use crate::stages::surge::{OPT_IN, deployments};

#[tokio::test]
async fn pods_with_a_place_go_at_once_and_the_rest_when_the_node_is_ready() -> Result<()> {
    let (sandbox, workers) = start_full(1, |_| {}).await?;
    let neighbour = sandbox.add_group_of("other", 1, image(), |_| {}).await?;
    sandbox.add_pod("resident", &neighbour[0]).cpus(SLOTS - 1).await?;
    let (_vacate, before) = (run(&sandbox, both()).await?, pods(&sandbox).await?);

    sandbox.aws.interrupt(&workers[0].instance);

    wait_evictions(&sandbox, 1).await?;
    wait_held(&sandbox, &workers[0], 2).await?;
    let new = wait_launched(&sandbox, GROUP, &workers, 1).await?;
    assert_eq!(sandbox.journal.evicted().len(), 1);
    come_up(&sandbox, &new).await?;
    wait_evictions(&sandbox, 3).await?;
    wait_ready(&sandbox, 3).await?;
    expect_none_refused(&sandbox, &before).await
}

#[tokio::test]
async fn a_wait_for_room_does_not_hide_a_pod_whose_eviction_is_refused() -> Result<()> {
    let (sandbox, workers) = start_full(1, |_| {}).await?;
    let vacate = run(&sandbox, both()).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    wait_held(&sandbox, &workers[0], 3).await?;
    assert_eq!(vacate.metrics().await?.count("vacate_drains_blocked", &[]), 0);

    let evictions = sandbox.add_webhook("pods/eviction", Verdict::Deny(429)).await?;
    sandbox.add_pod("db", &workers[0]).no_wait().await?;

    evictions.wait_count(1).await?;
    wait_metric(&sandbox, &vacate, "vacate_drains_blocked", &[], 1).await?;
    wait_held(&sandbox, &workers[0], 3).await
}

#[tokio::test]
async fn a_hook_that_comes_before_the_replacement_is_ready_holds_the_pods_if_its_timeout_is_known() -> Result<()> {
    for is_known in [true, false] {
        let (sandbox, workers) = start_full(1, |_| {}).await?;
        let fault = if is_known { Fault::Latency(Duration::from_millis(200)) } else { Fault::Denied };
        sandbox.aws.inject("autoscaling:DescribeLifecycleHooks", fault);
        let _vacate = run(&sandbox, both()).await?;
        sandbox.aws.set_desired(GROUP, 2);
        let new = wait_launched(&sandbox, GROUP, &workers, 1).await?;

        sandbox.aws.scale_in(&workers[0].instance);

        if is_known {
            wait_held(&sandbox, &workers[0], 3).await?;
            sandbox.expect_hook_held(&workers[0], A_WHILE * 3).await?;
            assert_eq!(sandbox.journal.evicted().len(), 0);
            come_up(&sandbox, &new).await?;
        }
        let is_gone = async || Ok(sandbox.nodes().get_opt(&workers[0].name).await?.is_none());
        sandbox.eventually("the Node goes with its instance", is_gone).await?;
        sandbox.expect_vacated(&workers[0]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_pod_goes_at_its_own_last_call() -> Result<()> {
    let (sandbox, workers) = start(1, |_| {}).await?;
    sandbox.add_deployment("slow", 1).cpus(1).grace_seconds(50).await?;
    sandbox.add_deployment("quick", 1).cpus(1).grace_seconds(1).await?;
    let vacate = run(&sandbox, both()).await?;

    // The slow pod's last call is 55 s before the deadline.
    sandbox.aws.interrupt_as(&workers[0].instance, Interruption::due_in(Duration::from_secs(65)));

    wait_held(&sandbox, &workers[0], 2).await?;
    wait_event(&sandbox, &workers[0], "NoRoom", "the deadline is near").await?;
    wait_evictions(&sandbox, 1).await?;
    wait_held(&sandbox, &workers[0], 1).await?;
    assert!(sandbox.journal.evicted()[0].starts_with("slow-"));
    assert_eq!(vacate.metrics().await?.count("vacate_pods_without_room_total", &[]), 1);
    Ok(())
}

#[tokio::test]
async fn a_hold_outlasts_a_crash_and_ends_with_its_limit() -> Result<()> {
    let (sandbox, workers) = start_full(1, |_| {}).await?;
    let first = run(&sandbox, both()).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    wait_held(&sandbox, &workers[0], 3).await?;

    first.kill();
    let second = controller(&sandbox).start().await?;

    wait_metric(&sandbox, &second, "vacate_pods_awaiting_room", &[], 3).await?;
    wait_launched(&sandbox, GROUP, &workers, 1).await?;
    assert_eq!(sandbox.journal.evicted().len(), 0);
    sandbox.patch_policy(POLICY, json!({"capacity": {"waitForRoom": "1s"}})).await?;
    wait_event(&sandbox, &workers[0], "NoRoom", "has run out").await?;
    wait_evictions(&sandbox, 3).await
}

#[tokio::test]
async fn with_nothing_launching_pods_go_at_once_and_the_autoscaler_sees_them() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    let autoscaler = sandbox.start_autoscaler(GROUP, Duration::from_secs(1));
    let _vacate = run(&sandbox, json!({"capacity": {"waitForRoom": "5m"}})).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    sandbox.expect_vacated(&workers[0]).await?;
    wait_event(&sandbox, &workers[0], "NoRoom", "no capacity is coming").await?;
    sandbox.eventually("the autoscaler scales up", async || Ok(autoscaler.scale_ups() > 0)).await
}

#[tokio::test]
async fn held_pods_have_the_autoscaler_buy_no_second_node() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    let autoscaler = sandbox.start_autoscaler(GROUP, Duration::from_secs(1));
    let _vacate = run(&sandbox, both()).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    come_up(&sandbox, &wait_launched(&sandbox, GROUP, &workers, 1).await?).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_ready(&sandbox, 6).await?;
    assert_eq!((autoscaler.scale_ups(), sandbox.aws.capacity(GROUP).desired), (0, 2));
    Ok(())
}

#[tokio::test]
async fn pods_that_cannot_be_watched_cost_the_hold_and_nothing_else() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    sandbox.revoke("csinodes", "list").await?;
    sandbox.revoke("csinodes", "watch").await?;
    apply(&sandbox, both()).await?;
    let vacate = controller(&sandbox).start().await?;
    assert!(wait_reason(&sandbox, "Progressing", "Stale").await?.contains("pods are not known"));

    sandbox.aws.interrupt(&workers[0].instance);

    wait_evictions(&sandbox, 3).await?;
    wait_launched(&sandbox, GROUP, &workers, 1).await?;
    assert_warned_once(&vacate, "watch csinodes");
    Ok(())
}

#[tokio::test]
async fn held_pods_go_when_the_groups_can_no_longer_be_read() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    let _vacate = run(&sandbox, both()).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    wait_held(&sandbox, &workers[0], 3).await?;

    sandbox.aws.inject("autoscaling:DescribeAutoScalingGroups", Fault::Outage);

    wait_event(&sandbox, &workers[0], "NoRoom", "no news of the groups").await?;
    wait_evictions(&sandbox, 3).await
}

#[tokio::test]
async fn a_pod_is_not_held_for_a_node_that_cannot_reach_its_volume() -> Result<()> {
    let (sandbox, workers) = start(1, |_| {}).await?;
    sandbox.add_stateful_set("db", ZONES[0]).cpus(1).await?;
    fill(&sandbox, 2).await?;
    sandbox.aws.exhaust(Pool::spot().in_zone(ZONES[0]));
    let _vacate = run(&sandbox, both()).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    sandbox.wait_evicted("db-0").await?;
    wait_held(&sandbox, &workers[0], 2).await?;
    assert_eq!(sandbox.journal.evicted(), ["db-0"]);
    Ok(())
}

#[tokio::test]
async fn a_budget_and_a_surge_keep_a_pod_ready_throughout_and_a_bare_pod_is_not_held() -> Result<()> {
    let (sandbox, workers) = start(1, |_| {}).await?;
    fill(&sandbox, 2).await?;
    sandbox.add_budget("web", Budget::MaxUnavailable(1)).await?;
    sandbox.add_deployment("single", 1).cpus(1).await?;
    let opt_in = kube::api::Patch::Merge(json!({"metadata": {"annotations": {OPT_IN: "true"}}}));
    deployments(&sandbox).patch("single", &kube::api::PatchParams::default(), &opt_in).await?;
    sandbox.add_pod("bare", &workers[0]).await?;
    let _vacate = run_as(&sandbox, both(), controller(&sandbox).env("ENABLE_SURGE", "true")).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    let new = wait_launched(&sandbox, GROUP, &workers, 1).await?;
    sandbox.wait_evicted("bare").await?;
    wait_held(&sandbox, &workers[0], 2).await?;
    come_up(&sandbox, &new).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    assert_eq!((sandbox.journal.fewest_ready("web", 2), sandbox.journal.fewest_ready("single", 1)), (1, 1));
    Ok(())
}

#[tokio::test]
async fn the_controller_does_not_leave_held_pods_behind() -> Result<()> {
    let (sandbox, workers) = start_full(1, |_| {}).await?;
    sandbox.add_pod("vacate", &workers[0]).grace_seconds(45).await?;
    let own = [("NODE_NAME", &*workers[0].name), ("POD_NAME", "vacate"), ("NAMESPACE", "default")];
    let _vacate = run_as(&sandbox, both(), controller(&sandbox).envs(own)).await?;

    // It could leave at once. Its own last call is 50 s before the deadline, and that of the others 35 s.
    sandbox.aws.interrupt_as(&workers[0].instance, Interruption::due_in(Duration::from_secs(60)));

    wait_held(&sandbox, &workers[0], SLOTS).await?;
    let own = sandbox.wait_evicted("vacate").await?;
    let others = sandbox.journal.filter(|it| matches!(it, Event::PodEvicted { pod, .. } if pod != "vacate"));
    assert_eq!(others.iter().filter(|other| other.precedes(&own)).count(), SLOTS);
    wait_event(&sandbox, &workers[0], "NoRoom", "the controller itself must leave").await?;
    Ok(())
}

#[tokio::test]
async fn a_pod_that_its_budget_delays_is_held_if_its_place_is_gone_by_then() -> Result<()> {
    let (sandbox, workers) = start(1, |_| {}).await?;
    sandbox.add_deployment("web", 2).cpus(1).await?;
    sandbox.add_budget("web", Budget::MinAvailable(2)).await?;
    let neighbour = sandbox.add_group_of("other", 1, image(), |_| {}).await?;
    let (_vacate, before) = (run(&sandbox, both()).await?, pods(&sandbox).await?);
    sandbox.aws.interrupt(&workers[0].instance);
    sandbox.wait_blocked(&workers[0], "budget").await?;

    sandbox.add_pod("newcomer", &neighbour[0]).cpus(SLOTS - 1).await?;

    wait_held(&sandbox, &workers[0], 1).await?;
    // An eviction that was asked for before the hold may still be waiting for its turn.
    let evictions = async || Ok(sandbox.journal.evicted().is_empty());
    sandbox.consistently(A_WHILE * 3, "the budget refuses", evictions).await?;
    sandbox.remove_budget("web").await?;
    wait_evictions(&sandbox, 1).await?;
    sandbox.consistently(A_WHILE * 2, "the other stays", async || Ok(sandbox.journal.evicted().len() == 1)).await?;
    expect_none_refused(&sandbox, &before).await
}

#[tokio::test]
async fn room_is_not_kept_for_a_critical_pod_that_goes_last() -> Result<()> {
    let (sandbox, workers) = start(1, |_| {}).await?;
    fill(&sandbox, 2).await?;
    let critical = sandbox.add_deployment("dns", 1).cpus(1);
    critical.spec(|spec| spec.priority_class_name = Some("system-cluster-critical".into())).await?;
    let neighbour = sandbox.add_group_of("other", 1, image(), |_| {}).await?;
    sandbox.add_pod("resident", &neighbour[0]).cpus(SLOTS - 1).await?;
    let _vacate = run(&sandbox, both()).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_evictions(&sandbox, 1).await
}
