//! `launchOnWarning`.

use serde_json::json;
use vacate_sandbox::{
    Event, Result, Sandbox,
    aws::{Capacity, Fault, GROUP, Pool},
    messages,
};

use super::support::*;

#[tokio::test]
async fn a_full_cluster_at_its_maximum_size_loses_a_node_without_a_pending_pod() -> Result<()> {
    let sizes = Capacity { min: 0, desired: 2, max: 2 };
    let (sandbox, workers) = start_full(2, |group| group.capacity = Some(sizes)).await?;
    let (vacate, before) = (run(&sandbox, both()).await?, pods(&sandbox).await?);

    sandbox.aws.interrupt(&workers[0].instance);

    let new = wait_launched(&sandbox, GROUP, &workers, 1).await?;
    sandbox.wait_blocked(&workers[0], "a node of group workers is starting").await?;
    wait_metric(&sandbox, &vacate, "vacate_pods_awaiting_room", &[], 3).await?;
    let metrics = vacate.metrics().await?;
    assert_eq!(metrics.count("vacate_launches_total", &[("purpose", "replacement"), ("outcome", "launched")]), 1);
    assert_eq!((metrics.count("vacate_drains_at_risk", &[]), sandbox.journal.evicted().len()), (0, 0));

    come_up(&sandbox, &new).await?;

    wait_terminated(&sandbox, &workers[0]).await?;
    wait_ready(&sandbox, 6).await?;
    expect_none_refused(&sandbox, &before).await?;
    wait_in_service(&sandbox, GROUP, 2).await?;
    assert_eq!((sandbox.aws.capacity(GROUP), sandbox.journal.evicted().len()), (sizes, 3));
    assert!(sandbox.journal.answered_before_drain(&workers[0].instance).is_empty());
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn without_the_section_or_when_observing_nothing_is_launched_or_held() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    let _vacate = run(&sandbox, json!({})).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    sandbox.expect_vacated(&workers[0]).await?;
    sandbox.aws.reclaim(&workers[0].instance);
    wait_terminated(&sandbox, &workers[0]).await?;

    apply(&sandbox, json!({"mode": "Observe", "capacity": both()["capacity"]})).await?;
    wait_reason(&sandbox, "Progressing", "NothingToDo").await?;
    sandbox.aws.interrupt(&workers[1].instance);

    sandbox.expect_vacated(&workers[1]).await?;
    let status = wait_status(&sandbox, POLICY, "it tells", |it| !list(it, "wouldDisrupt").is_empty()).await?;
    assert_eq!(status["wouldDisrupt"][0]["reason"], "Interrupted");
    wait_event(&sandbox, &workers[1], "NoRoom", "would hold them").await?;
    assert_eq!((sandbox.aws.calls("autoscaling:EnterStandby"), launched(&sandbox, GROUP, &workers)), (0, vec![]));
    Ok(())
}

#[tokio::test]
async fn warnings_after_a_replacement_for_a_rebalance_launch_no_second_one() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    let _vacate = run(&sandbox, json!({"rebalance": {"action": "Replace"}, "capacity": both()["capacity"]})).await?;
    sandbox.aws.recommend_rebalance(&workers[0].instance);
    wait_launched(&sandbox, GROUP, &workers, 1).await?;

    let warning = sandbox.aws.interrupt(&workers[0].instance);
    sandbox.aws.send(warning.message);
    sandbox.aws.send(messages::spot(&workers[0].instance));

    wait_held(&sandbox, &workers[0], 3).await?;
    come_up(&sandbox, &wait_launched(&sandbox, GROUP, &workers, 1).await?).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_in_service(&sandbox, GROUP, 2).await?;
    assert_eq!((put_in_standby(&sandbox).len(), sandbox.aws.capacity(GROUP).desired), (1, 2));
    Ok(())
}

#[tokio::test]
async fn capacity_rebalancing_is_left_to_launch_and_its_instance_is_waited_for() -> Result<()> {
    let (sandbox, workers) = start_full(2, |group| group.capacity_rebalance = true).await?;
    let (_vacate, before) = (run(&sandbox, both()).await?, pods(&sandbox).await?);

    sandbox.aws.interrupt(&workers[0].instance);

    let new = wait_launched(&sandbox, GROUP, &workers, 1).await?;
    wait_held(&sandbox, &workers[0], 3).await?;
    come_up(&sandbox, &new).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_ready(&sandbox, 6).await?;
    assert_eq!(sandbox.aws.calls("autoscaling:EnterStandby"), 0);
    expect_none_refused(&sandbox, &before).await
}

/// Kills the controller once `is_time`, has EC2 take the instance while it is down, and starts another.
async fn crash_and_reclaim(prepare: impl FnOnce(&Sandbox), is_time: impl Fn(&Sandbox) -> bool) -> Result<()> {
    let (sandbox, workers) = start_full(2, |group| group.notices_after = A_WHILE * 3).await?;
    let first = run(&sandbox, both()).await?;
    prepare(&sandbox);
    sandbox.aws.interrupt(&workers[0].instance);
    sandbox.eventually("it is time to crash", async || Ok(is_time(&sandbox))).await?;
    first.kill();
    sandbox.aws.recover("*");
    // As if the status had not been written in time.
    sandbox.remove_policy(POLICY).await?;
    apply(&sandbox, both()).await?;
    sandbox.aws.reclaim(&workers[0].instance);
    sandbox
        .eventually("the Node is gone", async || Ok(sandbox.nodes().get_opt(&workers[0].name).await?.is_none()))
        .await?;

    let _second = controller(&sandbox).start().await?;

    wait_launched(&sandbox, GROUP, &workers, 1).await?;
    wait_in_service(&sandbox, GROUP, 2).await?;
    assert_eq!(sandbox.aws.capacity(GROUP).desired, 2);
    wait_status(&sandbox, POLICY, "the retirement is over", |it| list(it, "inProgress").is_empty()).await.map(drop)
}

#[tokio::test]
async fn a_crash_before_standby_leaves_one_replacement() -> Result<()> {
    let hang = |sandbox: &Sandbox| sandbox.aws.inject("autoscaling:EnterStandby", Fault::Hang);
    crash_and_reclaim(hang, |sandbox| sandbox.aws.calls("autoscaling:EnterStandby") > 0).await
}

#[tokio::test]
async fn a_crash_after_standby_leaves_one_replacement_and_nothing_in_standby() -> Result<()> {
    crash_and_reclaim(|_| {}, |sandbox| !put_in_standby(sandbox).is_empty()).await
}

#[tokio::test]
async fn a_dead_instance_that_leaves_standby_by_itself_is_not_missed() -> Result<()> {
    let vanish = |sandbox: &Sandbox| sandbox.aws.assume(|aws| aws.dead_standby_vanishes = true);
    crash_and_reclaim(vanish, |sandbox| !put_in_standby(sandbox).is_empty()).await
}

#[tokio::test]
async fn deleting_the_policy_leaves_the_desired_capacity_alone_and_says_what_is_stranded() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    let _vacate = run(&sandbox, both()).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    wait_launched(&sandbox, GROUP, &workers, 1).await?;

    sandbox.remove_policy(POLICY).await?;

    wait_event(&sandbox, &workers[0], "StrandedInStandby", "no policy is left").await?;
    sandbox.expect_vacated(&workers[0]).await?;
    assert_eq!((sandbox.aws.calls("autoscaling:ExitStandby"), sandbox.aws.capacity(GROUP).desired), (0, 2));
    Ok(())
}

#[tokio::test]
async fn the_last_target_of_a_load_balancer_stays_in_service_and_its_pods_are_not_held() -> Result<()> {
    let (sandbox, workers) = start_full(1, |group| group.target_groups = vec!["arn:web".into()]).await?;
    let _vacate = run(&sandbox, both()).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_reason(&sandbox, "Progressing", "LastTarget").await?;
    sandbox.expect_vacated(&workers[0]).await?;
    assert_eq!(sandbox.aws.calls("autoscaling:EnterStandby"), 0);
    Ok(())
}

#[tokio::test]
async fn a_warning_for_an_on_demand_instance_launches_nothing() -> Result<()> {
    let (sandbox, workers) = start_full(1, |group| group.spot = false).await?;
    let _vacate = run(&sandbox, both()).await?;

    sandbox.aws.send(messages::spot(&workers[0].instance));

    sandbox.expect_vacated(&workers[0]).await?;
    wait_launched(&sandbox, GROUP, &workers, 0).await?;
    assert_eq!(sandbox.aws.terminate_calls(&workers[0].instance), 0);
    Ok(())
}

#[tokio::test]
async fn a_denied_standby_holds_no_pod_and_the_termination_brings_the_replacement() -> Result<()> {
    let (sandbox, workers) = start_full(2, |_| {}).await?;
    sandbox.aws.deny("autoscaling:EnterStandby");
    let vacate = run(&sandbox, both()).await?;

    sandbox.aws.interrupt(&workers[0].instance);

    wait_event(&sandbox, &workers[0], "LaunchFailed", "AccessDenied").await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_launched(&sandbox, GROUP, &workers, 1).await?;
    assert_warned_once(&vacate, "autoscaling:EnterStandby");
    Ok(())
}

#[tokio::test]
async fn fifty_warnings_keep_to_both_caps_and_every_node_is_drained() -> Result<()> {
    let (sandbox, workers) = start(50, |_| {}).await?;
    fill(&sandbox, 50).await?;
    sandbox.add_group_of(SPARE, 0, slow_image(), |_| {}).await?;
    sandbox.aws.exhaust(Pool::spot());
    let limited = controller(&sandbox).env("MAX_EXTRA_NODES", "8");
    let _vacate = run_as(&sandbox, with_fallback(json!({"maxNodes": 4})), limited).await?;

    for worker in &workers {
        sandbox.aws.interrupt(&worker.instance);
    }

    come_up(&sandbox, &wait_launched(&sandbox, SPARE, &[], 4).await?).await?;
    let all_empty = async || Ok(sandbox.journal.count(|it| matches!(it, Event::PodGone { .. })) >= 50);
    sandbox.eventually("every node is drained", all_empty).await?;
    wait_reason(&sandbox, "FallbackReady", "MaxNodes").await?;
    let (mut in_standby, mut most) = (std::collections::HashSet::new(), 0);
    for entry in sandbox.journal.since(0) {
        match entry.event {
            Event::StandbyEntered { instance } => drop(in_standby.insert(instance)),
            Event::TerminationRequested { instance, .. } => drop(in_standby.remove(&instance)),
            _ => {}
        }
        most = most.max(in_standby.len());
    }
    assert!((1..=8).contains(&most), "{most}");
    assert_eq!((sandbox.aws.capacity(SPARE).desired, sandbox.aws.capacity(GROUP).desired), (4, 50));
    Ok(())
}
