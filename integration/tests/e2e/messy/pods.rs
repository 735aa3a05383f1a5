//! Pods that never stop, have finished, or serve the others.

use std::time::Duration;

use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::{
    Api, ResourceExt,
    api::{EvictParams, PostParams},
};
use serde_json::{from_value, json};
use vacate_sandbox::{Health, Result, Sandbox, Verdict, aws::GROUP, messages};

use crate::{
    queue::support::{A_WHILE, node_with_pod, wait_log},
    stages::support::expect_running,
};

#[tokio::test]
async fn a_pod_that_is_terminating_since_yesterday_is_reported_and_holds_no_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().start().await?;

    for (pod, health) in [("kubelet-broken", Health::NotReady), ("unkillable", Health::Ready)] {
        let node = sandbox.add_node().await?;
        sandbox.add_stuck_pod(pod, &node, Duration::from_hours(24)).await?;
        sandbox.set_health(&node, health).await?;

        sandbox.aws.scale_in(&node.instance);

        sandbox.expect_vacated(&node).await?;
        wait_log(&sandbox, &vacate, &format!("default/{pod}")).await?;
        assert!(sandbox.pods().get_opt(pod).await?.is_some(), "only a kubelet may say that a pod has stopped");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_is_awaited_until_a_minute_past_its_deletion_time() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.add_stuck_pod("stuck", &node, Duration::from_secs(57)).await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_stuck_pod_does_not_run_a_short_hook_out() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_group(GROUP, |group| group.hooks[0].heartbeat_timeout = Duration::from_secs(13));
    let node = sandbox.add_node().await?;
    sandbox.add_pod("stuck", &node).grace_seconds(1).held().await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_hook_after_pods(&node).await
}

#[tokio::test]
async fn a_weeks_grace_period_counts_for_a_minute_on_an_unreachable_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("batch", &node).grace_seconds(7 * 24 * 3600).await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.set_health(&node, Health::Unreachable).await?;
    sandbox.pods().evict("batch", &EvictParams::default()).await?;
    sandbox.backdate_deletion("batch", Duration::from_secs(56)).await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn an_overdue_drain_that_waits_for_a_pod_to_stop_returns_its_worker() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (slow, next) = (sandbox.add_node().await?, node_with_pod(&sandbox, "web").await?);
    sandbox.add_pod("batch", &slow).grace_seconds(3600).held().await?;
    let _vacate = sandbox.controller().args(["--workers=1", "--node-termination-grace-period=1"]).start().await?;
    sandbox.aws.send(messages::rebalance(&slow.instance));
    sandbox.wait_evicted("batch").await?;

    sandbox.aws.send(messages::rebalance(&next.instance));

    sandbox.expect_vacated(&next).await
}

#[tokio::test]
async fn the_pod_of_another_api_groups_daemon_set_stays() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let owner = from_value(json!({
        "apiVersion": "apps.kruise.io/v1alpha1",
        "kind": "DaemonSet",
        "name": "logs",
        "uid": "00000000-0000-4000-8000-000000000000",
        "controller": true,
    }))?;
    sandbox.add_pod("logs", &node).edit(|pod| pod.owner_references_mut().push(owner)).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    Ok(())
}

#[tokio::test]
async fn the_highest_user_priority_goes_after_ordinary_pods_and_before_critical_ones() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    for (name, value) in [("high", 999_999_999), ("highest", 1_000_000_000)] {
        let class = from_value(json!({"metadata": {"name": name}, "value": value}))?;
        Api::<PriorityClass>::all(sandbox.client.clone()).create(&PostParams::default(), &class).await?;
    }
    let order = ["app", "mountpoint", "dns"];
    for (pod, class) in order.into_iter().zip(["high", "highest", "system-cluster-critical"]) {
        // Admission reads the classes from a cache.
        let add = async || {
            let pod = sandbox.add_pod(pod, &node).held().spec(|spec| spec.priority_class_name = Some(class.into()));
            pod.await.map(|()| true)
        };
        sandbox.eventually(&format!("{pod} is admitted"), add).await?;
    }
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    for (at, pod) in order[..2].iter().enumerate() {
        sandbox.wait_evicted(pod).await?;
        expect_running(&sandbox, &order[at + 1..]).await?;
        sandbox.release(pod).await?;
    }
    sandbox.release("dns").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_finished_pod_is_evicted_after_the_running_ones() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    sandbox.add_pod("job", &node).finished().await?;
    sandbox.add_webhook("pods/eviction", Verdict::Delay(A_WHILE)).when(|it| it.name == "web").await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    assert!(sandbox.wait_evicted("web").await?.precedes(&sandbox.wait_evicted("job").await?));
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_finished_pod_is_tried_once_and_holds_no_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    sandbox.add_pod("job", &node).finished().await?;
    let webhook = sandbox.add_webhook("pods/eviction", Verdict::Deny(400)).when(|it| it.name == "job").await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    webhook.wait_count(1).await?;
    sandbox.consistently(A_WHILE, "it is not tried again", async || Ok(webhook.count() == 1)).await
}

#[tokio::test]
async fn the_highest_user_priority_waits_for_ordinary_pods_even_in_an_overdue_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let class = from_value(json!({"metadata": {"name": "highest"}, "value": 1_000_000_000}))?;
    Api::<PriorityClass>::all(sandbox.client.clone()).create(&PostParams::default(), &class).await?;
    let add = async || {
        let pod = sandbox.add_pod("mountpoint", &node).spec(|spec| spec.priority_class_name = Some("highest".into()));
        pod.await.map(|()| true)
    };
    sandbox.eventually("mountpoint is admitted", add).await?;
    sandbox.add_pod("app", &node).grace_seconds(600).held().await?;
    let vacate = sandbox.controller().args(["--node-termination-grace-period=1"]).start().await?;

    sandbox.aws.send(messages::rebalance(&node.instance));

    wait_log(&sandbox, &vacate, "overdue").await?;
    expect_running(&sandbox, &["mountpoint"]).await?;
    sandbox.release("app").await?;
    sandbox.expect_vacated(&node).await
}
