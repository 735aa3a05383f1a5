//! A release in IMDS mode, against a real API server.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use vacate_sandbox::{Budget, Controller, ControllerBuilder, Sandbox, Worker};

use super::{
    chart::{Manifest, NAMESPACE, nth, run},
    release,
};
use crate::history::wait_report;

/// Installs NTH's values in IMDS mode, and these. The metadata service is that of `node`, the only one whose pod is run.
fn install(sandbox: &Sandbox, node: &Worker, values: Value) -> Result<Manifest> {
    let mode = json!({
        "enableSqsTerminationDraining": false,
        "instanceMetadataURL": sandbox.metadata(node).url(),
        "enableProbesServer": true,
    });
    release::install(sandbox, &[nth()?, mode, values])
}

fn node_of(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

async fn own_pod(sandbox: &Sandbox, node: &Worker) -> Result<Pod> {
    let pods = release::pods(sandbox).await?;
    pods.into_iter().find(|pod| node_of(pod).as_ref() == Some(&node.name)).context("the node has no pod")
}

/// The binary as the node's pod, in which `check` passes.
async fn checked<'a>(sandbox: &'a Sandbox, node: &Worker) -> Result<ControllerBuilder<'a>> {
    let launcher = release::controller(sandbox, &own_pod(sandbox, node).await?).await?;
    let check = launcher.clone().args(["check"]).run().await?;
    assert!(check.status.success(), "{}{}", check.stdout, check.stderr);
    Ok(launcher)
}

async fn expect_none_denied(sandbox: &Sandbox, vacate: &Controller) -> Result<()> {
    assert_eq!(
        vacate.metrics().await?.count("vacate_api_errors_total", &[("kind", "denied")]),
        0,
        "{}",
        sandbox.report()
    );
    Ok(())
}

#[tokio::test]
async fn it_takes_the_deployments_place_on_every_linux_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (plain, tainted) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.patch_node(&tainted, json!({"spec": {"taints": [{"key": "gpu", "effect": "NoExecute"}]}})).await?;
    sandbox.add_node().label("kubernetes.io/os", "windows").await?;
    sandbox.add_node().label("eks.amazonaws.com/compute-type", "fargate").await?;
    release::install(&sandbox, &[])?;

    let url = sandbox.metadata(&plain).url().to_owned();
    release::install(&sandbox, &[json!({"enableSqsTerminationDraining": false, "instanceMetadataURL": url})])?;

    // The sandbox has no garbage collector to remove the Deployment's pod.
    let mut pods = release::pods(&sandbox).await?;
    pods.retain(|pod| pod.labels()["app.kubernetes.io/component"] == "daemonset");
    let nodes: BTreeSet<_> = pods.iter().filter_map(node_of).collect();
    assert_eq!(nodes, [plain.name, tainted.name].into());
    let selector = "--selector=app.kubernetes.io/instance=vacate";
    let listing = ["get", "deployments,daemonsets,roles", selector, "--namespace", NAMESPACE, "--output=name"];
    assert_eq!(run(sandbox.command("kubectl")?.args(listing))?.trim(), "daemonset.apps/vacate");
    Ok(())
}

#[tokio::test]
async fn a_spot_warning_drains_under_its_role_which_has_no_lease() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (node, other) = (sandbox.add_node().unmanaged().await?, sandbox.add_node().await?);
    install(&sandbox, &node, json!({"emitKubernetesEvents": true}))?;
    sandbox.add_pod("web", &node).await?;
    sandbox.add_daemon_pod("logs", &node).await?;
    let own = own_pod(&sandbox, &node).await?;
    let vacate = checked(&sandbox, &node).await?.start().await?;
    assert_eq!(vacate.stderr(), "", "no setting is worth a warning");

    sandbox.metadata(&node).interrupt(Timestamp::now() + Duration::from_mins(2));

    sandbox.wait_evicted("web").await?;
    wait_report(&sandbox, &node, |report| report["result"] == "drained").await?;
    let reported = async || {
        let events = Api::<Event>::all(sandbox.client.clone()).list(&ListParams::default()).await?;
        let on_node = events.into_iter().filter(|event| event.involved_object.name.as_ref() == Some(&node.name));
        let reasons: BTreeSet<_> = on_node.filter_map(|event| event.reason).collect();
        Ok(reasons.contains("SpotInterruption") && reasons.contains("CordonAndDrain"))
    };
    sandbox.eventually("the warning and the drain have their Events", reported).await?;
    expect_none_denied(&sandbox, &vacate).await?;
    assert_eq!(own_pod(&sandbox, &node).await?.uid(), own.uid());
    // As the install notes advise.
    let status = release::controller(&sandbox, &own).await?.args(["status"]).run().await?;
    assert!(status.status.success() && status.stdout.contains(&node.name), "{status:?}");
    sandbox.expect_untouched(&other).await?;

    // The alerts tell the modes apart by these.
    let metrics = vacate.metrics().await?;
    assert!(metrics.text.contains("SPOT_ITN_MONITOR") && !metrics.text.contains("SQS_MONITOR"), "{}", metrics.text);
    assert!(metrics.count("vacate_last_successful_poll_timestamp_seconds", &[]) > 0);

    let account = format!("--as=system:serviceaccount:{NAMESPACE}:vacate");
    let allowed =
        run(sandbox.command("kubectl")?.args(["auth", "can-i", "--list", "--namespace", NAMESPACE, &account]))?;
    assert!(allowed.contains("pods/eviction") && !allowed.contains("leases"), "{allowed}");
    Ok(())
}

#[tokio::test]
async fn each_feature_of_the_drain_uses_the_permissions_that_it_adds() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 1).annotation("vacate.dev/surge", "true").await?;
    sandbox.add_node().await?;
    let attached = json!({"status": {"volumesAttached": [{"name": "logs", "devicePath": ""}]}});
    sandbox.nodes().patch_status(&node.name, &PatchParams::default(), &Patch::Merge(attached)).await?;
    let volumes = serde_json::from_value(json!([{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]))?;
    sandbox.add_daemon_pod("logs", &node).spec(|spec| spec.volumes = volumes).await?;
    sandbox.add_pod("singleton", &node).grace_seconds(60).await?;
    sandbox.add_budget("singleton", Budget::MinAvailable(1)).await?;
    let least = install(&sandbox, &node, json!({}))?.permissions();
    let features = json!({"enableSurge": true, "stopPodsBeforeDeadline": true, "stopDaemonSetsLast": true});
    let added = &install(&sandbox, &node, features)?.permissions() - &least;
    let vacate = checked(&sandbox, &node).await?.start().await?;

    // Just over the held pod's grace period.
    sandbox.metadata(&node).interrupt(Timestamp::now() + Duration::from_secs(80));

    assert!(!added.is_empty());
    for action in &added {
        let used = async || Ok(vacate.metrics().await?.count("vacate_api_requests_total", &[("action", action)]) > 0);
        sandbox.eventually(&format!("`{action}` is used"), used).await?;
    }
    sandbox.wait_drained(&node).await?;
    expect_none_denied(&sandbox, &vacate).await
}

#[tokio::test]
async fn cordoning_alone_needs_no_right_to_a_pod() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let manifest = install(&sandbox, &node, json!({"cordonOnly": true}))?;
    assert!(!manifest.permissions().iter().any(|permission| permission.contains("pods")));
    sandbox.add_pod("web", &node).await?;
    let vacate = checked(&sandbox, &node).await?.start().await?;

    sandbox.metadata(&node).interrupt(Timestamp::now() + Duration::from_mins(2));

    sandbox.wait_cordoned(&node).await?;
    sandbox.wait_settled(&node).await?;
    expect_none_denied(&sandbox, &vacate).await
}
