//! Which pods a drain evicts, and which it waits for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, api::ListParams};
use vacate_sandbox::{Budget, Event, Health, Result, Sandbox, messages};

use super::support::{expect_hook_waits, node_with_protected_pod, wait_log, wait_metric};

#[tokio::test]
async fn pods_are_filtered_as_kubectl_does() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let deleted_daemon_set = OwnerReference {
        api_version: "apps/v1".into(),
        kind: "DaemonSet".into(),
        name: "deleted".into(),
        uid: "00000000-0000-4000-8000-000000000000".into(),
        controller: Some(true),
        ..OwnerReference::default()
    };
    sandbox.add_daemon_pod("daemon", &node).await?;
    sandbox.add_pod("mirror", &node).mirror().await?;
    sandbox.add_pod("bare", &node).grace_seconds(45).await?;
    sandbox.add_pod("finished", &node).finished().await?;
    sandbox.add_pod("scratch", &node).empty_dir().await?;
    sandbox.add_pod("system", &node).namespace("kube-system").await?;
    sandbox.add_pod("orphan", &node).edit(|pod| pod.owner_references_mut().push(deleted_daemon_set)).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    sandbox.wait_for("finished is gone", |it| matches!(it, Event::PodGone { pod, .. } if pod == "finished")).await?;
    let left = sandbox.pods().list(&ListParams::default()).await?;
    assert_eq!(left.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["daemon", "mirror"]);
    assert!(matches!(sandbox.wait_evicted("bare").await?.event, Event::PodEvicted { grace_seconds: 45, .. }));
    for pod in ["kube-system/system", "orphan", "scratch"] {
        sandbox.wait_evicted(pod).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_budget_lets_replicas_move_one_at_a_time() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let old = sandbox.add_node().await?;
    sandbox.add_deployment("web", 3).await?;
    sandbox.add_budget("web", Budget::MaxUnavailable(1)).await?;
    let new = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&old.instance);

    sandbox.expect_vacated(&old).await?;
    let evictions = sandbox.journal.filter(|event| matches!(event, Event::PodEvicted { .. }));
    let replacements = sandbox.journal.filter(|it| matches!(it, Event::PodReady { node, .. } if *node == new.name));
    assert_eq!(evictions.len(), 3);
    assert!(replacements[0].precedes(&evictions[1]) && replacements[1].precedes(&evictions[2]));
    assert!(sandbox.journal.deleted().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_blocked_pod_holds_up_no_other_and_goes_when_its_budget_relents() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_pod("api", &node).await?;
    sandbox.add_pod("web", &node).await?;
    let elsewhere = sandbox.add_node().await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "pod default/db: The disruption budget db").await?;
    sandbox.eventually("the others are gone", async || Ok(sandbox.pods_left(&node).await? == ["db"])).await?;
    let eviction = [("action", "create pods/eviction")];
    wait_metric(&sandbox, &vacate, "vacate_api_requests_total", &eviction, 3).await?;
    assert_eq!(vacate.metrics().await?.count("vacate_api_errors_total", &eviction), 0, "a budget is no overload");
    assert!(vacate.logs().contains("The disruption budget db"));

    sandbox.add_pod("db-2", &elsewhere).app("db").await?;
    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["api", "db", "web"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_lands_during_the_drain_is_evicted_and_waited_for() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("first", &node).held().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_evicted("first").await?;

    sandbox.add_pod("late", &node).held().no_wait().await?;
    sandbox.wait_evicted("late").await?;
    sandbox.release("first").await?;

    expect_hook_waits(&sandbox, &node).await?;
    sandbox.release("late").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_controller_that_keeps_putting_its_pod_back_does_not_keep_the_drain_going() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("pinned", 1).held().spec(|spec| spec.node_name = Some(node.name.clone())).await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);
    wait_log(&sandbox, &vacate, "keeps putting it back").await?;
    sandbox.eventually("three were evicted", async || Ok(sandbox.journal.evicted().len() == 3)).await?;
    for pod in sandbox.journal.evicted() {
        sandbox.release(&pod).await?;
    }

    sandbox.wait_hook_completed(&node).await?;
    sandbox.wait_queue_empty().await?;
    assert_eq!((sandbox.journal.evicted().len(), sandbox.pods_left(&node).await?.len()), (3, 1));
    Ok(())
}

#[tokio::test]
async fn a_pod_past_its_deletion_time_is_waited_for_until_the_node_is_unreachable() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("stuck", &node).grace_seconds(1).held().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_evicted("stuck").await?;
    expect_hook_waits(&sandbox, &node).await?;
    expect_hook_waits(&sandbox, &node).await?;

    sandbox.set_health(&node, Health::Unreachable).await?;

    sandbox.expect_vacated(&node).await?;
    assert!(sandbox.pods().get_opt("stuck").await?.is_some(), "only a kubelet may say that a pod has stopped");
    Ok(())
}

#[tokio::test]
async fn on_an_unreachable_node_a_pod_still_gets_its_grace_period() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).grace_seconds(3).await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.set_health(&node, Health::Unreachable).await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    Ok(())
}
