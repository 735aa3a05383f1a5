//! While one zone is impaired.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use vacate_sandbox::{
    Health, Result, Sandbox, Worker,
    aws::{GROUP, Image, Impairment},
    messages,
};

use crate::{
    policies::{gatekeeper::Gatekeeper, support::*},
    queue::support::{expect_hook_waits, node_with_pod, node_with_protected_pod, wait_instances_known},
};

const IMPAIRED: &str = "us-east-1c";

async fn a_new_process_drains_the_other_zones(impairment: Impairment) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let healthy = node_with_pod(&sandbox, "web").await?;
    let nodeless = sandbox.add_node().without_node().await?;
    let cut_off = sandbox.add_node().instance(|instance| instance.zone = IMPAIRED.into()).await?;
    let stranger = sandbox.add_node().without_node().instance(|instance| instance.zone = IMPAIRED.into()).await?;
    sandbox.aws.impair_zone(IMPAIRED, Some(impairment));
    for worker in [&stranger, &cut_off, &healthy] {
        sandbox.aws.send(messages::spot(&worker.instance));
    }
    sandbox.aws.scale_in(&nodeless.instance);

    let _vacate = sandbox.controller().start().await?;

    sandbox.expect_vacated(&healthy).await?;
    sandbox.wait_hook_completed(&nodeless).await?;
    sandbox.aws.impair_zone(IMPAIRED, None);
    sandbox.expect_vacated(&cut_off).await
}

#[tokio::test]
async fn a_new_process_drains_the_other_zones_while_calls_fail() -> Result<()> {
    a_new_process_drains_the_other_zones(Impairment::Fails).await
}

#[tokio::test]
async fn a_new_process_drains_the_other_zones_while_calls_hang() -> Result<()> {
    a_new_process_drains_the_other_zones(Impairment::Hangs).await
}

#[tokio::test]
async fn a_new_process_drains_the_other_zones_while_answers_omit_one() -> Result<()> {
    a_new_process_drains_the_other_zones(Impairment::Omits).await
}

#[tokio::test]
async fn an_instance_that_an_answer_leaves_out_is_not_terminated() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env("ENABLE_OUT_OF_SERVICE_TAINT", "true").start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.aws.impair_zone(&sandbox.aws.instance(&node.instance).zone, Some(Impairment::Omits));
    let asked = sandbox.aws.calls("ec2:DescribeInstances");
    sandbox.eventually("EC2 is asked again", async || Ok(sandbox.aws.calls("ec2:DescribeInstances") > asked)).await?;

    expect_hook_waits(&sandbox, &node).await?;
    let taints = sandbox.node(&node).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
    assert!(taints.iter().all(|taint| taint.key != "node.kubernetes.io/out-of-service"));
    Ok(())
}

#[tokio::test]
async fn a_notice_about_a_stranger_that_answers_leave_out_is_not_held() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let stranger = async || sandbox.add_node().without_node().instance(|it| it.zone = IMPAIRED.into()).await;
    let (warned, terminated) = (stranger().await?, stranger().await?);
    sandbox.aws.impair_zone(IMPAIRED, Some(Impairment::Omits));
    let _vacate = sandbox.controller().env("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "1").start().await?;

    sandbox.aws.send(messages::spot(&warned.instance));
    sandbox.aws.send(messages::state_change(&terminated.instance, "terminated"));

    let is_left = async || Ok(matches!(&sandbox.aws.messages()[..], [only] if only.receive_count > 2));
    sandbox.eventually("one message is deleted, and the other keeps coming back", is_left).await
}

#[tokio::test]
async fn an_instance_that_dies_in_another_zone_is_seen_to_be_gone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let dead = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_node().instance(|instance| instance.zone = IMPAIRED.into()).await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 2).await?;
    sandbox.aws.impair_zone(IMPAIRED, Some(Impairment::Fails));
    sandbox.aws.send(messages::spot(&dead.instance));
    sandbox.wait_blocked(&dead, "db").await?;

    sandbox.set_health(&dead, Health::Unreachable).await?;
    sandbox.aws.edit_instance(&dead.instance, |instance| instance.state = "terminated");
    sandbox.aws.send(messages::state_change(&dead.instance, "terminated"));

    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn check_does_not_call_an_instance_gone_that_an_answer_leaves_out() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let cut_off = sandbox.add_node().instance(|instance| instance.zone = IMPAIRED.into()).await?;
    sandbox.aws.impair_zone(IMPAIRED, Some(Impairment::Omits));
    let said = sandbox.controller().args(["check"]).run().await?.stdout;
    assert!(said.contains(&format!("leaves out the instance of {}", cut_off.name)), "{said}");
    assert!(!said.contains("knows no instance"), "{said}");
    Ok(())
}

#[tokio::test]
async fn an_outage_during_a_roll_and_a_spot_wave_costs_no_healthy_instance() -> Result<()> {
    let (sandbox, workers) = start(9).await?;
    for worker in &workers {
        sandbox.add_pod(&worker.instance, worker).await?;
    }
    let gates = Gatekeeper::start().await?;
    let mut spec = on_drift(3, json!({"gates": gates.gates(&["beforeDrain"])}));
    let unreachable = json!({"type": "Ready", "status": "Unknown", "timeout": "3s"});
    spec["repair"] = json!({"maxUnhealthy": "50%", "conditions": [unreachable], "drainTimeout": "5s"});
    apply(&sandbox, spec).await?;
    release(&sandbox, Image::default());
    let vacate = sandbox.policy_controller().start().await?;
    // One from each zone has its replacement, and is about to be drained.
    let rolling = wait_phase(&sandbox, 3, "BeforeDrain").await?;

    let is_cut_off = |worker: &Worker| sandbox.aws.instance(&worker.instance).zone == IMPAIRED;
    let (cut_off, healthy): (Vec<_>, Vec<_>) = sandbox.workers(GROUP).into_iter().partition(is_cut_off);
    sandbox.aws.impair_zone(IMPAIRED, Some(Impairment::Fails));
    for worker in &cut_off {
        sandbox.set_health(worker, Health::Unreachable).await?;
    }
    vacate.kill();
    let (warned, spared): (Vec<_>, Vec<_>) =
        healthy.iter().filter(|it| !rolling.contains(it)).cloned().partition(|it| workers.contains(it));
    let deadline = Timestamp::now() + Duration::from_secs(120);
    for worker in &warned {
        sandbox.aws.send(messages::spot(&worker.instance));
    }
    let vacate = sandbox.policy_controller().start().await?;
    gates.open("beforeDrain");

    for worker in &warned {
        sandbox.expect_vacated(worker).await?;
    }
    assert!(warned.len() == 4 && Timestamp::now() < deadline);
    assert!(wait_reason(&sandbox, "RepairAllowed", "ZoneImpaired").await?.contains(IMPAIRED));
    // Even once EC2 answers again, the Nodes show that the outage is not over.
    sandbox.aws.impair_zone(IMPAIRED, None);
    wait_instances_known(&sandbox, &vacate, 10).await?;
    for worker in rolling.iter().filter(|worker| !is_cut_off(worker)) {
        wait_terminated(&sandbox, worker).await?;
    }
    let nothing_more = async || Ok(retired(&sandbox).len() == 2);
    sandbox.consistently(Duration::from_secs(6), "no other instance is terminated", nothing_more).await?;
    expect_all_untouched(&sandbox, &[cut_off.clone(), spared].concat()).await?;

    for worker in &cut_off {
        sandbox.set_health(worker, Health::Ready).await?;
    }
    wait_terminated(&sandbox, rolling.iter().find(|worker| is_cut_off(worker)).unwrap()).await?;
    expect_clean_terminations(&sandbox)
}
