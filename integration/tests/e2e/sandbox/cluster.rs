use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams},
};
use serde_json::json;
use vacate_sandbox::{Budget, Event, Health, Result, Sandbox};

#[tokio::test]
async fn a_deployment_replaces_an_evicted_pod_on_another_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let old = sandbox.add_node().await?;
    sandbox.add_deployment("web", 1).await?;
    let new = sandbox.add_node().await?;
    let pods = sandbox.pods_left(&old).await?;

    sandbox.patch_node(&old, json!({"spec": {"unschedulable": true}})).await?;
    sandbox.pods().evict(&pods[0], &EvictParams::default()).await?;

    sandbox.expect_vacated(&old).await?;
    sandbox.wait_for("it is replaced", |it| matches!(it, Event::PodReady { node, .. } if *node == new.name)).await?;
    assert_eq!(sandbox.journal.evicted(), pods);
    sandbox.expect_untouched(&new).await?;
    assert!(sandbox.expect_untouched(&old).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_budget_refuses_an_eviction_but_not_a_deletion() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("db", &node).await?;
    sandbox.add_budget("db", Budget::MinAvailable(1)).await?;

    let refusal = sandbox.pods().evict("db", &EvictParams::default()).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 429), "{refusal}");
    sandbox.pods().delete("db", &DeleteParams::default()).await?;

    sandbox.wait_for("it is gone", |event| matches!(event, Event::PodGone { .. })).await?;
    assert_eq!(sandbox.journal.deleted(), ["db"]);
    Ok(())
}

#[tokio::test]
async fn daemon_set_mirror_and_finished_pods_are_not_left_to_evict() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_daemon_pod("logs", &node).await?;
    sandbox.add_pod("static", &node).mirror().await?;
    sandbox.add_pod("cache", &node).empty_dir().await?;
    sandbox.add_pod("job", &node).finished().await?;

    assert_eq!(sandbox.pods_left(&node).await?, ["cache"]);
    sandbox.pods().evict("job", &EvictParams::default()).await?;
    sandbox.wait_evicted("job").await?;
    assert_eq!(sandbox.pods().list(&ListParams::default()).await?.items.len(), 3);
    Ok(())
}

#[tokio::test]
async fn pods_stay_terminating_while_held_or_unreachable() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (healthy, lost) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("held", &healthy).held().await?;
    sandbox.add_pod("stranded", &lost).await?;
    sandbox.set_health(&lost, Health::Unreachable).await?;
    let gone = || sandbox.journal.count(|event| matches!(event, Event::PodGone { .. }));

    for pod in ["held", "stranded"] {
        sandbox.pods().evict(pod, &EvictParams::default()).await?;
    }
    sandbox.consistently(Duration::from_millis(500), "both stay", async || Ok(gone() == 0)).await?;

    sandbox.release("held").await?;
    sandbox.reboot(&lost).await?;
    sandbox.eventually("both are gone", async || Ok(gone() == 2)).await
}

#[tokio::test]
async fn an_unready_pod_becomes_ready_when_released() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).unready().await?;
    let is_ready = |event: &Event| matches!(event, Event::PodReady { .. });
    assert_eq!(sandbox.journal.count(is_ready), 0);

    sandbox.release("web").await?;

    sandbox.wait_for("it is Ready", is_ready).await.map(drop)
}

#[tokio::test]
async fn a_revoked_verb_is_refused_at_once() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let accounts = Api::<ServiceAccount>::all(sandbox.client.clone()).list(&ListParams::default()).await?;
    let user = format!("--as=system:serviceaccount:kube-system:{}", accounts.items[0].name_any());
    let can_patch_nodes = || -> Result<bool> {
        Ok(sandbox.command("kubectl")?.args(["auth", "can-i", "patch", "nodes", &user]).output()?.status.success())
    };
    assert!(can_patch_nodes()?);

    sandbox.revoke("nodes", "patch").await?;

    assert!(!can_patch_nodes()?);
    Ok(())
}

#[tokio::test]
async fn the_kubelet_carries_on_after_the_api_server_restarts() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;

    sandbox.restart_api_server().await?;
    sandbox.add_pod("web", &node).await?;

    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::PodReady { .. })), 1);
    Ok(())
}

#[tokio::test]
async fn a_test_finds_nothing_of_the_one_before() -> Result<()> {
    let before = Sandbox::start().await?;
    let node = before.add_node().await?;
    before.add_deployment("web", 3).await?;
    before.add_pod("stuck", &node).edit(|pod| pod.metadata.finalizers = Some(vec!["example.com/keep".into()])).await?;
    drop(before);

    let sandbox = Sandbox::start().await?;
    assert!(sandbox.nodes().list(&ListParams::default()).await?.items.is_empty());
    assert!(sandbox.pods().list(&ListParams::default()).await?.items.is_empty());
    Ok(())
}
