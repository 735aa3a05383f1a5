//! Ordinary pods go first, then system-critical ones, and last those of `DaemonSets`.

use std::time::Duration;

use k8s_openapi::api::core::v1::PodSpec;
use vacate_sandbox::{Result, Sandbox, Worker, messages};

use super::{
    storage::{add_node_with_volume, detach},
    support::{A_WHILE, backdate_record, controller, expect_named, expect_running, warn_late},
};

const FLAG: &str = "--stop-daemon-sets-last";

fn critical(spec: &mut PodSpec) {
    spec.priority_class_name = Some("system-cluster-critical".to_owned());
}

/// Adds a Node with an ordinary pod that is slow to stop, and a critical one.
async fn add_node_with(sandbox: &Sandbox, ordinary: &str, system: &str) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    sandbox.add_pod(ordinary, &node).held().await?;
    sandbox.add_pod(system, &node).spec(critical).await?;
    Ok(node)
}

#[tokio::test]
async fn each_kind_of_pod_goes_once_those_before_it_are_gone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("app", &node).held().await?;
    sandbox.add_pod("dns", &node).spec(critical).held().await?;
    sandbox.add_daemon_pod("logs", &node).held().await?;
    sandbox.add_daemon_pod("network", &node).spec(critical).held().await?;
    let vacate = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.aws.scale_in(&node.instance);

    let order = ["app", "dns", "logs", "network"];
    for (at, pod) in order.iter().enumerate() {
        sandbox.wait_evicted(pod).await?;
        if at == order.len() - 1 {
            expect_named(&sandbox, &vacate, &node, "pod default/network, which has not stopped yet").await?;
            sandbox.expect_hook_held(&node, A_WHILE).await?;
        } else {
            expect_running(&sandbox, &order[at + 1..]).await?;
        }
        sandbox.release(pod).await?;
    }
    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), order, "the DaemonSets' new pods are left alone");
    Ok(())
}

#[tokio::test]
async fn a_near_deadline_overrides_the_order() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with(&sandbox, "app", "dns").await?;
    sandbox.add_daemon_pod("logs", &node).held().await?;
    let _vacate = controller(&sandbox, &[FLAG]).start().await?;

    // A grace period of 30 s is due 85 s after the event.
    let earliest = warn_late(&sandbox, &node, 81) + Duration::from_secs(3);

    for pod in ["dns", "logs"] {
        assert!(sandbox.wait_evicted(pod).await?.at >= earliest, "{pod} could have waited longer");
    }
    assert!(sandbox.pods_left(&node).await?.contains(&"app".to_owned()));
    Ok(())
}

#[tokio::test]
async fn a_new_process_keeps_the_order_until_the_drain_is_overdue() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let recent = add_node_with(&sandbox, "app-a", "dns-a").await?;
    let overdue = add_node_with(&sandbox, "app-b", "dns-b").await?;
    let first = controller(&sandbox, &[]).start().await?;
    for (node, pod) in [(&recent, "app-a"), (&overdue, "app-b")] {
        sandbox.aws.send(messages::rebalance(&node.instance));
        sandbox.wait_evicted(pod).await?;
    }

    first.kill();
    sandbox.aws.expire_messages();
    backdate_record(&sandbox, &overdue, Duration::from_mins(2)).await?;
    let _second = controller(&sandbox, &[]).start().await?;

    sandbox.wait_evicted("dns-b").await?;
    expect_running(&sandbox, &["dns-a"]).await?;
    sandbox.release("app-a").await?;
    sandbox.wait_drained(&recent).await
}

#[tokio::test]
async fn daemon_sets_stay_on_a_node_that_may_stay_and_until_its_volumes_are_off() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    sandbox.add_daemon_pod("driver", &node).await?;
    let first = controller(&sandbox, &[FLAG]).start().await?;

    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.expect_vacated(&node).await?;
    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.wait_blocked(&node, "volume pv-db").await?;

    first.kill();
    let _second = controller(&sandbox, &[FLAG]).start().await?;
    expect_running(&sandbox, &["driver"]).await?;
    detach(&sandbox, "db").await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["db", "driver"]);
    Ok(())
}
