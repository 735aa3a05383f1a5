//! A removal from start to end, and backing out of one.

use std::time::Duration;

use kube::{
    ResourceExt,
    api::{GetParams, ListParams},
};
use serde_json::{Value, json};
use vacate_sandbox::{
    Event, Result, Sandbox,
    aws::{Fault, GROUP},
};

use super::support::*;

const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";

#[tokio::test]
async fn a_fragmented_cluster_shrinks_to_within_one_node_of_the_best_packing_and_stays_quiet() -> Result<()> {
    // The pods take 80 CPUs, and a node has 16.
    const BEST: usize = 5;
    let (sandbox, _) = start(20, 3).await?;
    sandbox.add_deployment("large", 20).spec(requesting(3)).await?;
    sandbox.add_deployment("small", 20).spec(requesting(1)).await?;
    apply(&sandbox, json!({"when": "Underutilized", "settleTime": "1s"})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    let shrunk = async || Ok(sandbox.workers(GROUP).len() <= BEST + 1);
    sandbox.within(Duration::from_secs(90), "the group has shrunk", shrunk).await?;
    wait_reason(&sandbox, "Progressing", "NodesKept").await?;
    let running = async || Ok(sandbox.ready_replicas("large").await? + sandbox.ready_replicas("small").await? == 40);
    sandbox.eventually("every pod runs", running).await?;
    let pending = sandbox.pods().list(&ListParams::default().fields("status.phase=Pending")).await?;
    assert_eq!(pending.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), [""; 0]);

    expect_standstill(&sandbox).await?;
    wait_counts(&sandbox, json!({"inProgress": []})).await?;
    expect_clean_removals(&sandbox, 20)
}

#[tokio::test]
async fn a_protected_pod_that_lands_as_the_taint_appears_cancels_the_removal() -> Result<()> {
    let (sandbox, workers) = start(2, 1).await?;
    protect(&sandbox, &workers[1], true);
    sandbox.add_deployment("web", 1).spec(preferring(&workers[0])).await?;
    // The second look is put off until the pod has landed, however slow the machine is.
    apply(&sandbox, json!({"when": "Underutilized", "settleTime": "1h"})).await?;
    let _vacate = sandbox.policy_controller().env("EMIT_KUBERNETES_EVENTS", "true").start().await?;

    wait_tainted(&sandbox, &workers[0], true).await?;
    sandbox.add_pod("late", &workers[0]).annotation(PROTECTION, "true").await?;
    sandbox.patch_policy(POLICY, json!({"scaleDown": {"settleTime": "1s"}})).await?;

    wait_called_off(&sandbox, &workers[0], "default/late is protected").await?;
    wait_tainted(&sandbox, &workers[0], false).await?;
    wait_kept(&sandbox, &workers[0], "default/late is protected").await?;
    expect_all_untouched(&sandbox, &workers).await
}

#[tokio::test]
async fn a_drain_waits_for_a_protected_pod_and_backs_out_when_it_stalls() -> Result<()> {
    let (sandbox, workers) = start(2, 1).await?;
    let worker = &workers[0];
    protect(&sandbox, &workers[1], true);
    sandbox.add_deployment("slow", 1).spec(preferring(worker)).held().await?;
    let slow = sandbox.pods_left(worker).await?.remove(0);
    apply(&sandbox, json!({"when": "Underutilized"})).await?;
    let _vacate = sandbox.policy_controller().env("EMIT_KUBERNETES_EVENTS", "true").start().await?;

    sandbox.wait_evicted(&slow).await?;
    sandbox.add_pod("late", worker).annotation(PROTECTION, "true").await?;
    let waits = async || {
        Ok(sandbox.node(worker).await?.annotations().values().any(|it| it.contains("default/late, protected by")))
    };
    sandbox.eventually("the record names the protected pod", waits).await?;
    sandbox.release(&slow).await?;
    wait_phase(&sandbox, 1, "Draining").await?;
    sandbox.patch_policy(POLICY, json!({"scaleDown": {"drainTimeout": "1s"}})).await?;

    wait_called_off(&sandbox, worker, "its drain has stalled").await?;
    sandbox.wait_uncordoned(worker).await?;
    wait_tainted(&sandbox, worker, false).await?;
    wait_kept(&sandbox, worker, "default/late is protected").await?;
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::PodEvicted { .. })), 1);
    assert_eq!(sandbox.aws.calls(TERMINATE), 0);
    Ok(())
}

#[tokio::test]
async fn an_empty_node_goes_only_after_its_time() -> Result<()> {
    let (sandbox, workers) = start(2, 1).await?;
    sandbox.add_daemon_pod("agent", &workers[0]).await?;
    sandbox.add_deployment("web", 1).spec(preferring(&workers[1])).await?;
    apply(&sandbox, json!({"after": "1h"})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    assert!(wait_reason(&sandbox, "Progressing", "Qualifying").await?.contains(&workers[0].name));
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &workers).await?;

    apply(&sandbox, json!({"after": "1s"})).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_reason(&sandbox, "Progressing", "NothingToDo").await?;
    expect_all_untouched(&sandbox, &workers[1..]).await?;
    expect_clean_removals(&sandbox, 2)
}

#[tokio::test]
async fn the_group_shrinks_once_despite_a_lost_reply_or_a_kill() -> Result<()> {
    let (sandbox, workers) = start(3, 1).await?;
    for worker in &workers[1..] {
        protect(&sandbox, worker, true);
    }
    apply(&sandbox, json!({})).await?;
    sandbox.aws.fail_next(TERMINATE, 1, Fault::LostReply);
    let vacate = sandbox.policy_controller().start().await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_counts(&sandbox, json!({"inProgress": []})).await?;

    // The call takes effect, and the process dies while the answer is on its way.
    sandbox.aws.inject(TERMINATE, Fault::Latency(Duration::from_secs(2)));
    protect(&sandbox, &workers[1], false);
    sandbox.eventually("the second call takes effect", async || Ok(retired(&sandbox).len() == 2)).await?;
    vacate.kill();
    let _vacate = sandbox.policy_controller().start().await?;
    wait_terminated(&sandbox, &workers[1]).await?;
    wait_counts(&sandbox, json!({"inProgress": []})).await?;

    assert_eq!(sandbox.aws.calls(TERMINATE), 2);
    expect_clean_removals(&sandbox, 3)
}

#[tokio::test]
async fn the_cluster_is_watched_only_while_a_policy_scales_down() -> Result<()> {
    let (sandbox, _) = start(1, 1).await?;
    crate::policies::support::apply(&sandbox, json!({"repair": {}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_counts(&sandbox, json!({"nodes": 1})).await?;
    let others = pod_watches(&sandbox).await?;

    for (terms, ours) in [(json!({}), 1), (Value::Null, 0)] {
        sandbox.patch_policy(POLICY, json!({"scaleDown": terms})).await?;
        let watching = async || Ok(pod_watches(&sandbox).await? == others + ours);
        sandbox.eventually(&format!("the controller has {ours} watches of all pods"), watching).await?;
    }
    Ok(())
}

/// How many watches of all pods the API server is serving.
async fn pod_watches(sandbox: &Sandbox) -> Result<u32> {
    let metrics =
        sandbox.client.request_text(kube::core::Request::new("").get("metrics", &GetParams::default())?).await?;
    let parts = ["apiserver_longrunning_requests{", r#"resource="pods""#, r#"scope="cluster""#, r#"verb="WATCH""#];
    let line = metrics.lines().find(|line| parts.iter().all(|part| line.contains(part)));
    Ok(line.and_then(|line| line.rsplit(' ').next()).unwrap_or_default().parse()?)
}
