//! Lifting vacate's marks, and only those, when maintenance is over.

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde_json::json;
use vacate_sandbox::{Health, Result, Sandbox, Worker, messages};

use super::{HOUR, announcement, in_hours, polling, wait_polled, wait_stages};

const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const ALL_MARKS: [(&str, &str); 2] = [("TAINT_NODE", "true"), ("EXCLUDE_FROM_LOAD_BALANCERS", "true")];

/// The keys of the taints that Kubernetes did not add, and the load-balancer label's value.
async fn marks(sandbox: &Sandbox, node: &Worker) -> Result<Vec<String>> {
    let node = sandbox.node(node).await?;
    let label = node.labels().get(LOAD_BALANCER_LABEL).cloned();
    let taints = node.spec.and_then(|spec| spec.taints).into_iter().flatten();
    Ok(taints.map(|Taint { key, .. }| key).filter(|key| !key.starts_with("node.kubernetes.io/")).chain(label).collect())
}

#[tokio::test]
async fn a_node_is_drained_for_maintenance_and_restored_once_it_is_ready_after_the_reboot() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    let vacate = polling(&sandbox).envs(ALL_MARKS).start().await?;

    sandbox.aws.send(announcement(&[&node], in_hours(24)));
    sandbox.expect_vacated(&node).await?;
    let marked = ["aws-node-termination-handler/scheduled-maintenance", "aws-node-termination-handler"];
    assert_eq!(marks(&sandbox, &node).await?, marked);

    // Being Ready again is not enough.
    sandbox.set_health(&node, Health::NotReady).await?;
    sandbox.set_health(&node, Health::Ready).await?;
    wait_polled(&sandbox).await?;
    assert!(sandbox.is_cordoned(&node).await?);

    vacate.kill();
    sandbox.reboot(&node).await?;
    sandbox.set_health(&node, Health::NotReady).await?;
    let _vacate = polling(&sandbox).envs(ALL_MARKS).start().await?;

    // Nor is a new boot id.
    wait_polled(&sandbox).await?;
    assert!(sandbox.is_cordoned(&node).await?);

    sandbox.set_health(&node, Health::Ready).await?;
    sandbox.wait_uncordoned(&node).await?;
    assert!(marks(&sandbox, &node).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_node_is_restored_when_maintenance_is_cancelled_completed_or_no_longer_listed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (closed, cancelled) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let (completed, unlisted) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let nodes = [&closed, &cancelled, &completed, &unlisted];
    let announced = announcement(&[&closed], in_hours(24));
    sandbox.aws.send(&announced);
    for node in &nodes[1..] {
        sandbox.aws.schedule_event(&node.instance, "system-maintenance", in_hours(24));
    }
    let _vacate = polling(&sandbox).envs(ALL_MARKS).start().await?;
    for node in nodes {
        wait_stages(&sandbox, node, &["settled"]).await?;
    }

    sandbox.aws.send(messages::health_closed(&announced));
    sandbox.aws.cancel_events(&cancelled.instance);
    sandbox.aws.complete_events(&completed.instance);
    sandbox.aws.edit_instance(&unlisted.instance, |instance| instance.events.clear());

    for node in nodes {
        sandbox.wait_uncordoned(node).await?;
        assert!(marks(&sandbox, node).await?.is_empty());
    }
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn a_cancellation_stops_a_drain_that_is_under_way() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("db", &node).empty_dir().await?;
    let vacate = sandbox.controller().env("DELETE_LOCAL_DATA", "false").start().await?;
    let announced = announcement(&[&node], in_hours(24));
    sandbox.aws.send(&announced);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.aws.send(messages::health_closed(&announced));

    sandbox.wait_uncordoned(&node).await?;
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.pods_left(&node).await?, ["db"]);
    assert_eq!(vacate.metrics().await?.count("vacate_drains_in_progress", &[]), 0);
    Ok(())
}

#[tokio::test]
async fn maintenance_that_is_never_closed_is_over_an_hour_after_its_end() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;
    let now = in_hours(0);
    let just_ended = announcement(&[&node], now - HOUR * 2);
    sandbox.aws.send(&just_ended);
    sandbox.expect_vacated(&node).await?;

    // Moving it back stands in for the passing of an hour.
    sandbox.aws.send(messages::health_rescheduled(&just_ended, now - HOUR * 3));

    sandbox.wait_uncordoned(&node).await
}

#[tokio::test]
async fn an_operators_cordon_taint_and_label_stay_through_a_reboot_and_a_cancellation() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let operators = || sandbox.add_node().cordoned().label(LOAD_BALANCER_LABEL, "operator");
    let (rebooted, cancelled) = (operators().await?, operators().await?);
    let _vacate = sandbox.controller().envs(ALL_MARKS).start().await?;
    let to_cancel = announcement(&[&cancelled], in_hours(24));
    for (pod, node) in [("a", &rebooted), ("b", &cancelled)] {
        sandbox.add_pod(pod, node).await?;
        sandbox.patch_node(node, json!({"spec": {"taints": [{"key": "operator", "effect": "NoSchedule"}]}})).await?;
    }
    sandbox.aws.send(announcement(&[&rebooted], in_hours(24)));
    sandbox.aws.send(&to_cancel);
    sandbox.expect_vacated(&rebooted).await?;
    sandbox.expect_vacated(&cancelled).await?;

    sandbox.reboot(&rebooted).await?;
    sandbox.aws.send(messages::health_closed(&to_cancel));

    for node in [&rebooted, &cancelled] {
        wait_stages(&sandbox, node, &["ended"]).await?;
        assert!(sandbox.is_cordoned(node).await?);
        assert_eq!(marks(&sandbox, node).await?, ["operator", "operator"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_node_is_not_restored_while_another_reason_holds() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (doomed, at_risk, twice) = (sandbox.add_node().await?, sandbox.add_node().await?, sandbox.add_node().await?);
    let _vacate = sandbox.controller().envs(ALL_MARKS).start().await?;
    let (first, second) = (announcement(&[&doomed, &twice], in_hours(24)), announcement(&[&twice], in_hours(48)));
    sandbox.aws.send(&first);
    sandbox.aws.send(announcement(&[&at_risk], in_hours(24)));
    sandbox.wait_queue_empty().await?;
    sandbox.aws.send(messages::spot(&doomed.instance));
    sandbox.aws.send(messages::rebalance(&at_risk.instance));
    sandbox.aws.send(&second);
    sandbox.wait_queue_empty().await?;

    sandbox.aws.send(messages::health_closed(&first));
    sandbox.reboot(&at_risk).await?;

    for (node, taint) in
        [(&doomed, "spot-itn"), (&at_risk, "rebalance-recommendation"), (&twice, "scheduled-maintenance")]
    {
        wait_stages(&sandbox, node, &["ended", "settled"]).await?;
        assert!(sandbox.is_cordoned(node).await?);
        let left = [&format!("aws-node-termination-handler/{taint}"), "aws-node-termination-handler"];
        assert_eq!(marks(&sandbox, node).await?, left);
    }
    sandbox.aws.send(messages::health_closed(&second));
    sandbox.wait_uncordoned(&twice).await
}
