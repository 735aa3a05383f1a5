//! Living with the others that act on a group or a Node, and with Auto Scaling's failures.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use vacate_sandbox::{
    Event, Result, Sandbox, Worker,
    aws::{Capacity, Fault, GROUP, Image},
};

use super::{gatekeeper::Gatekeeper, support::*};
use crate::queue::support::RECORD;

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

async fn is_shielded(sandbox: &Sandbox, worker: &Worker) -> Result<bool> {
    Ok(sandbox.node(worker).await?.annotations().get(SCALE_DOWN_DISABLED).is_some_and(|value| value == "true"))
}

#[tokio::test]
async fn a_roll_waits_out_an_instance_refresh_a_suspended_launch_and_a_last_load_balancer_target() -> Result<()> {
    let (sandbox, _) = start_with(1, |group| {
        group.refresh = Some("InProgress");
        group.target_groups = vec!["arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/1".to_owned()];
    })
    .await?;
    apply(&sandbox, on_drift(1, json!({}))).await?;
    let version = release(&sandbox, Image::default());
    let _vacate = sandbox.policy_controller().start().await?;

    wait_reason(&sandbox, "Progressing", "InstanceRefresh").await?;
    sandbox.aws.edit_group(GROUP, |group| (group.refresh, group.launch_suspended) = (Some("Cancelled"), true));
    wait_reason(&sandbox, "Progressing", "LaunchSuspended").await?;
    sandbox.aws.edit_group(GROUP, |group| group.launch_suspended = false);
    wait_reason(&sandbox, "Progressing", "LastTarget").await?;
    assert!(put_in_standby(&sandbox).is_empty());

    sandbox.aws.set_desired(GROUP, 2);
    wait_rolled(&sandbox, version).await
}

#[tokio::test]
async fn cluster_autoscaler_is_kept_off_a_node_and_its_replacement_only_for_the_roll() -> Result<()> {
    let tag = ("k8s.io/cluster-autoscaler/enabled".to_owned(), "true".to_owned());
    let (sandbox, _) = start_with(1, |group| group.tags.extend([tag])).await?;
    let gates = Gatekeeper::start().await?;
    apply(&sandbox, on_drift(1, json!({"gates": gates.gates(&["beforeDrain"])}))).await?;
    let version = release(&sandbox, Image::default());
    let vacate = sandbox.policy_controller().start().await?;

    wait_phase(&sandbox, 1, "BeforeDrain").await?;
    let both = sandbox.workers(GROUP);
    for worker in &both {
        sandbox
            .eventually(&format!("{} is shielded", worker.name), async || is_shielded(&sandbox, worker).await)
            .await?;
    }
    vacate.kill();
    gates.open("beforeDrain");
    let _vacate = sandbox.policy_controller().start().await?;

    wait_rolled(&sandbox, version).await?;
    sandbox.eventually("the replacement is let go", async || Ok(!is_shielded(&sandbox, &both[1]).await?)).await?;
    sandbox.expect_untouched(&both[1]).await
}

#[tokio::test]
async fn deleting_a_policy_brings_its_instance_back_from_standby_once_there_is_room() -> Result<()> {
    let sized = |max| Some(Capacity { min: 1, desired: 1, max });
    let (sandbox, old) = start_with(1, |group| group.capacity = sized(1)).await?;
    let node = &old[0];
    apply(&sandbox, on_drift(1, json!({}))).await?;
    release(&sandbox, Image::never_joins());
    let _vacate = sandbox.policy_controller().start().await?;
    sandbox.wait_for("it is in Standby", |event| matches!(event, Event::StandbyEntered { .. })).await?;

    sandbox.remove_policy(POLICY).await?;

    let says_why = async || Ok(sandbox.record(node).await?["waitingFor"].to_string().contains("max size"));
    sandbox.eventually("the record says why it stays in Standby", says_why).await?;
    sandbox.aws.edit_group(GROUP, |group| group.capacity = sized(2));
    sandbox.wait_for("it leaves Standby", |event| matches!(event, Event::StandbyExited { .. })).await?;
    let unmarked = async || {
        let taints = sandbox.node(node).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
        Ok(taints.is_empty() && !is_shielded(&sandbox, node).await?)
    };
    sandbox.eventually("its marks are gone", unmarked).await?;
    expect_all_untouched(&sandbox, &old).await
}

#[tokio::test]
async fn a_forged_record_terminates_nothing() -> Result<()> {
    let (sandbox, workers) = start(3).await?;
    apply(&sandbox, json!({"repair": {}, "replacement": {"onDrift": true}})).await?;
    let now = Timestamp::now();
    for (worker, (policy, why)) in
        workers.iter().zip([(POLICY, "Drifted"), (POLICY, "Unhealthy"), ("other", "Drifted")])
    {
        let reason = json!({
            "kind": "retirement", "policy": policy, "reason": why, "phase": "Terminating", "launchFirst": false,
            "id": "1", "sent": now, "stage": "settled", "since": now,
        });
        let forged = json!({"version": 1, "instance": worker.instance, "reasons": [reason]}).to_string();
        sandbox.patch_node(worker, json!({"metadata": {"annotations": {RECORD: forged}}})).await?;
    }

    let vacate = sandbox.policy_controller().start().await?;

    for worker in &workers {
        let ended =
            async || Ok(list(&sandbox.record(worker).await?, "reasons").iter().all(|it| it["stage"] == "ended"));
        sandbox.eventually("the retirement is called off", ended).await?;
        sandbox.wait_uncordoned(worker).await?;
    }
    assert_eq!(vacate.metrics().await?.count("vacate_unreadable_records_total", &[]), 0);
    assert_eq!(sandbox.aws.calls("autoscaling:TerminateInstanceInAutoScalingGroup"), 0);
    Ok(())
}

#[tokio::test]
async fn throttling_slows_reads_and_starts_nothing_and_lost_replies_repeat_nothing() -> Result<()> {
    const DESCRIBE: &str = "autoscaling:DescribeAutoScalingGroups";
    let (sandbox, _) = start(1).await?;
    apply(&sandbox, on_drift(1, json!({}))).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_reason(&sandbox, "Progressing", "NothingToDo").await?;

    sandbox.aws.inject(DESCRIBE, Fault::Throttle);
    let before = sandbox.aws.calls(DESCRIBE);
    sandbox.eventually("a read is throttled", async || Ok(sandbox.aws.calls(DESCRIBE) > before)).await?;
    let version = release(&sandbox, Image::default());
    // At the usual pace there would be seven.
    let few = async || Ok(sandbox.aws.calls(DESCRIBE) - before <= 3);
    sandbox.consistently(Duration::from_secs(2), "reads back off", few).await?;
    assert!(put_in_standby(&sandbox).is_empty());

    sandbox.aws.fail_next("autoscaling:EnterStandby", 1, Fault::LostReply);
    sandbox.aws.fail_next("autoscaling:TerminateInstanceInAutoScalingGroup", 1, Fault::LostReply);
    sandbox.aws.recover(DESCRIBE);
    wait_rolled(&sandbox, version).await?;
    assert_eq!(sandbox.aws.calls("autoscaling:EnterStandby"), 1);
    expect_clean_terminations(&sandbox)
}
