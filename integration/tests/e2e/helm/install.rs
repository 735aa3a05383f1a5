//! A release's life, against a real API server.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use vacate_sandbox::{Sandbox, messages};

use super::{
    chart::{CHART, NAMESPACE, everything, nth, path, read, run},
    release,
};
use crate::commands::{assert_says, on_laptop};

/// Client-side apply, for which the API server drops an unknown field and does not refuse it.
const AS_HELM_3: &[&str] = &["--server-side=false"];

#[tokio::test]
async fn a_release_is_installed_upgraded_and_uninstalled() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    sandbox.add_node().await?;
    let objects = || {
        let kinds = "deployments,services,secrets,configmaps,serviceaccounts,poddisruptionbudgets,roles,rolebindings,\
                     clusterroles,clusterrolebindings,disruptionpolicies,networkpolicies";
        let selector = "--selector=app.kubernetes.io/instance=vacate";
        let names =
            run(sandbox.command("kubectl")?.args(["get", kinds, selector, "--all-namespaces", "--output=name"]))?;
        anyhow::Ok(names.lines().count())
    };

    release::install(&sandbox, &[])?;
    assert_eq!(objects()?, 6);

    let template = "{{ range $i, $p := .Pods }}'$(NODE_NAME)' costs $$5 # \\n\n---\n  {{ $p }}: \"{{ end }}\n";
    let headers = r#"{"Authorization": "Bearer $(NODE_NAME)$$"}"#;
    let text =
        json!({"webhookTemplate": template, "webhookHeaders": headers, "clusterName": "1e3", "workers": 1_000_000});
    let manifest = release::install(&sandbox, &[everything()?, text])?;
    assert_eq!(objects()?, manifest.kinds().len());
    sandbox.eventually("the old pod has gone", async || Ok(release::pods(&sandbox).await?.len() == 2)).await?;
    let pods = release::pods(&sandbox).await?;
    let env = release::environment(&sandbox, &pods[0]).await?;
    let given = ["WEBHOOK_TEMPLATE", "WEBHOOK_HEADERS", "CLUSTER_NAME", "WORKERS"].map(|name| env[name].as_str());
    assert_eq!(given, [template, headers, "1e3", "1000000"]);

    release::install(&sandbox, &[json!({"strategy": {"type": "Recreate"}})])?;
    assert_eq!(objects()?, 6);

    run(sandbox.command("helm")?.args(["uninstall", "vacate", "--namespace", NAMESPACE]))?;
    assert_eq!(objects()?, 0);
    Ok(())
}

#[tokio::test]
async fn a_first_install_creates_policies_as_they_are_written() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    run(sandbox.command("kubectl")?.args(["delete", "--ignore-not-found", "-f"]).arg(path(CHART).join("crds")))?;
    let spec = json!({"groups": {"names": ["1e3"]}, "scaleDown": {}});
    let values = json!({"enablePolicies": true, "policies": {"workers": spec, "dropped": spec}});

    release::install(&sandbox, &[values, json!({"policies": {"dropped": null}})])?;

    let policy = sandbox.policies().get("workers").await?;
    assert_eq!(policy.data["spec"]["groups"], spec["groups"]);
    assert!(policy.data["spec"]["scaleDown"].is_object());
    assert!(sandbox.policies().get_opt("dropped").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_pause_outlasts_an_upgrade_and_a_rollback_of_the_charts_policy() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let values = |nodes| json!({"enablePolicies": true, "policies": {"workers": {"budgets": [{"nodes": nodes}]}}});
    let state = async || {
        let policy = sandbox.policies().get("workers").await?;
        let pause = policy.annotations().get("vacate.dev/paused-until");
        anyhow::Ok(json!([policy.data["spec"]["budgets"][0]["nodes"], pause]))
    };
    release::install(&sandbox, &[values(1)])?;
    on_laptop(&sandbox, &["pause"]).env("KUBECONFIG", sandbox.kubeconfig()).run().await?;

    release::install(&sandbox, &[values(2)])?;
    assert_eq!(state().await?, json!([2, "resumed"]));

    run(sandbox.command("helm")?.args(["rollback", "vacate", "--namespace", NAMESPACE]))?;
    assert_eq!(state().await?, json!([1, "resumed"]));

    release::install_with(&sandbox, AS_HELM_3, &[values(3)])?;
    assert_eq!(state().await?, json!([3, "resumed"]));
    Ok(())
}

#[tokio::test]
async fn a_policy_is_not_created_without_the_windows_that_an_older_crd_lacks() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    release::install(&sandbox, &[])?;
    sandbox.outdate_policy_crd().await?;
    let spec = json!({"replacement": {"onDrift": true}, "windows": [{"schedule": "@weekly", "duration": "1h"}]});
    let values = json!({"enablePolicies": true, "policies": {"workers": spec}});

    let upgrade = release::install_with(&sandbox, AS_HELM_3, &[values]);

    assert_eq!(sandbox.policies().get_opt("workers").await?.map(|policy| policy.data), None);
    assert_says(&upgrade.err().map(|error| error.to_string()).unwrap_or_default(), "windows");
    Ok(())
}

#[tokio::test]
async fn a_pod_on_the_hosts_network_is_replaced_on_the_only_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;

    // Each install waits until its rollout has ended.
    for workers in [1, 2] {
        let manifest = release::install(&sandbox, &[json!({"hostNetwork": true, "workers": workers})])?;
        assert_eq!(manifest.pod()["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
    }

    let pods = release::pods(&sandbox).await?;
    assert_eq!((pods.len(), &*release::environment(&sandbox, &pods[0]).await?["WORKERS"]), (1, "2"));
    assert!(pods[0].spec.as_ref().is_some_and(|spec| spec.host_network == Some(true) && spec.node_name.is_some()));
    Ok(())
}

#[tokio::test]
async fn without_an_election_only_the_status_lease_may_be_written() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let manifest = release::install(&sandbox, &[json!({"fullnameOverride": "blue"})])?;
    assert_eq!(manifest.env()["LEADER_ELECTION_LEASE"], "blue");

    let apply = |name: &str| {
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
        let account = format!("--as=system:serviceaccount:{NAMESPACE}:blue");
        let mut kubectl = sandbox.command("kubectl")?;
        kubectl.args(["apply", "--server-side", "--validate=false", "--namespace", NAMESPACE, &account, "-f"]);
        run(kubectl.arg(sandbox.write_file("lease.json", lease.to_string())?))
    };
    apply("blue-status")?;
    assert!(apply("blue").is_err_and(|error| error.to_string().contains("forbidden")));
    Ok(())
}

#[tokio::test]
async fn replicas_are_spread_over_zones() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for _ in 0..5 {
        sandbox.add_node().label("topology.kubernetes.io/zone", "crowded").await?;
    }
    let lone = sandbox.add_node().label("topology.kubernetes.io/zone", "lone").await?;

    release::install(&sandbox, &[json!({"replicas": 2})])?;

    let nodes = release::pods(&sandbox).await?.into_iter().filter_map(|pod| pod.spec?.node_name);
    assert_eq!(nodes.filter(|node| *node == lone.name).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_release_with_nths_values_drains_a_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    release::install(&sandbox, &[nth()?])?;
    let node = sandbox.add_node().unmanaged().tag("team/managed", "").await?;
    sandbox.add_pod("web", &node).await?;
    let vacate = release::controller(&sandbox, &release::pods(&sandbox).await?[0]).await?.start().await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    let taints = sandbox.node(&node).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
    assert!(
        taints.iter().any(|it| it.key == "aws-node-termination-handler/spot-itn" && it.effect == "PreferNoSchedule")
    );
    assert_eq!(vacate.stderr(), "", "nothing is worth a warning");
    Ok(())
}

#[tokio::test]
async fn the_plain_manifest_meets_the_restricted_pod_security_standard() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let warn = "pod-security.kubernetes.io/warn=restricted";
    let kubectl = |arguments: &[&str]| run(sandbox.command("kubectl")?.args(arguments));
    kubectl(&["create", "namespace", "strict"])?;
    kubectl(&["label", "namespace", "strict", warn])?;
    let manifest = sandbox.write_file("vacate.yaml", read("deploy/vacate.yaml")?.replace(NAMESPACE, "strict"))?;

    let created =
        kubectl(&["apply", "--warnings-as-errors", "--validate=strict", "--filename", &manifest.to_string_lossy()])?;

    assert!(created.contains("deployment.apps/vacate created"), "{created}");
    Ok(())
}
