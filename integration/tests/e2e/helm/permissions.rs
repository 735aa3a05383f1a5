//! The chart's RBAC and the Terraform module's IAM policy are enough, and none of either goes unused.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use vacate_sandbox::{
    Budget, Controller, Output, Sandbox,
    aws::{Image, Transition},
    messages,
};

use super::{
    chart::{everything, read},
    release,
};
use crate::{
    policies::support::{put_in_standby, wait_terminated},
    queue::support::node_with_protected_pod,
};

/// Granted, and not seen here. A Node is read only after a lost race, a drain's pod watch is counted only when it fails,
/// and the list of Leases is for commands. An apply that creates a Lease counts as a patch,
/// and no report gets old enough to be deleted.
const UNSEEN: [&str; 5] = ["get nodes", "watch pods", "list leases", "create leases", "delete drainreports"];

#[tokio::test]
async fn the_default_values_have_exactly_the_permissions_they_use() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let values = json!({"clusterName": "sandbox", "sqsMsgVisibilityTimeoutSec": 2});
    let installation = Installation::start(&sandbox, values, &["base", "maintenance_polling"]).await?;

    expect_check_passes(&sandbox).await?;
    scale_in_a_busy_node(&sandbox, Duration::ZERO).await?;
    scale_in_an_instance_that_never_joined(&sandbox).await?;
    let node = node_with_protected_pod(&sandbox, "singleton").await?;
    sandbox.aws.send(messages::spot(&node.instance));

    installation.expect_all_used_and_none_denied(&sandbox).await
}

#[tokio::test]
async fn every_feature_on_two_replicas_has_exactly_the_permissions_it_uses() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let iam = ["base", "maintenance_polling", "spot_polling", "heartbeats", "load_balancers", "policies", "scale_down"];
    sandbox.aws.edit_target_group("ingress", |_| {});
    // The replicas share a node, and the test brings its own policy.
    let mut values = everything()?;
    (values["hostNetwork"], values["policies"]) = (json!(false), json!({}));
    let installation = Installation::start(&sandbox, values, &iam).await?;

    expect_check_passes(&sandbox).await?;
    scale_in_a_busy_node(&sandbox, Duration::from_secs(40)).await?;
    scale_in_an_instance_that_never_joined(&sandbox).await?;
    interrupt_a_deployment_that_surges(&sandbox).await?;
    interrupt_a_pod_that_its_budget_holds(&sandbox).await?;
    roll_a_group_and_call_off_its_next_roll(&sandbox).await?;

    assert_eq!((installation.replicas.len(), installation.count("vacate_leader", &[]).await?), (2, 1));
    installation.expect_all_used_and_none_denied(&sandbox).await
}

/// Runs a command as `kubectl exec deploy/vacate` would.
async fn exec(sandbox: &Sandbox, command: &str) -> Result<Output> {
    release::controller(sandbox, &release::pods(sandbox).await?[0]).await?.args([command]).run().await
}

async fn expect_check_passes(sandbox: &Sandbox) -> Result<()> {
    let check = exec(sandbox, "check").await?;
    let has_its_rbac = check.stdout.contains("system:serviceaccount:kube-system:vacate has all");
    assert!(check.status.success() && has_its_rbac, "{}{}", check.stdout, check.stderr);
    assert!(sandbox.aws.calls("sqs:GetQueueAttributes") > 0);
    Ok(())
}

/// A hook of some `age` for a node with a volume, a `DaemonSet`, and a pod that outlasts the message's visibility.
async fn scale_in_a_busy_node(sandbox: &Sandbox, age: Duration) -> Result<()> {
    let node = sandbox.add_node().await?;
    let attached = json!({"status": {"volumesAttached": [{"name": "logs", "devicePath": ""}]}});
    sandbox.nodes().patch_status(&node.name, &PatchParams::default(), &Patch::Merge(attached)).await?;
    let volumes = serde_json::from_value(json!([{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]))?;
    sandbox.add_daemon_pod("logs", &node).spec(|spec| spec.volumes = volumes).await?;
    sandbox.add_pod("database", &node).held().await?;
    let probed = sandbox.aws.calls("sqs:ChangeMessageVisibility");

    sandbox.aws.send(messages::hook(&sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate)).aged(age));

    sandbox.wait_evicted("database").await?;
    let extended = async || Ok(sandbox.aws.calls("sqs:ChangeMessageVisibility") > probed);
    sandbox.eventually("the message is kept hidden", extended).await?;
    let status = exec(sandbox, "status").await?;
    assert!(status.stdout.contains(&node.name) && status.stderr.is_empty(), "{status:?}");
    sandbox.release("database").await?;
    sandbox.expect_vacated(&node).await
}

/// Only its group's tag shows that it is this cluster's.
async fn scale_in_an_instance_that_never_joined(sandbox: &Sandbox) -> Result<()> {
    sandbox
        .aws
        .edit_group("new", |group| drop(group.tags.insert("kubernetes.io/cluster/sandbox".into(), "owned".into())));
    let worker = sandbox.add_node().group("new").without_node().await?;
    sandbox.aws.scale_in(&worker.instance);
    sandbox.wait_hook_completed(&worker).await.map(drop)
}

async fn interrupt_a_deployment_that_surges(sandbox: &Sandbox) -> Result<()> {
    let node = sandbox.add_node().label("pool", "web").await?;
    let web = sandbox.add_deployment("web", 1).annotation("vacate.dev/surge", "true");
    web.spec(|spec| spec.node_selector = Some([("pool".into(), "web".into())].into())).await?;
    sandbox.add_node().label("pool", "web").await?;
    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.expect_vacated(&node).await
}

/// The time left is less than the pod's grace period.
async fn interrupt_a_pod_that_its_budget_holds(sandbox: &Sandbox) -> Result<()> {
    let node = sandbox.add_node().await?;
    sandbox.add_pod("singleton", &node).grace_seconds(60).await?;
    sandbox.add_budget("singleton", Budget::MinAvailable(1)).await?;
    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(75)));
    sandbox.expect_vacated(&node).await
}

/// Under the CRD that Helm installed.
async fn roll_a_group_and_call_off_its_next_roll(sandbox: &Sandbox) -> Result<()> {
    let old = sandbox.add_group("pool", 1, |_| {}).await?.remove(0);
    sandbox.add_pod("batch", &old).await?;
    sandbox.aws.add_template_version("pool", Image::default());
    let spec = json!({"groups": {"names": ["pool"]}, "replacement": {"onDrift": true}, "scaleDown": {}});
    sandbox.apply_policy("pool", spec).await?;
    wait_terminated(sandbox, &old).await?;

    sandbox.aws.add_template_version("pool", Image::never_joins());
    sandbox.eventually("the replacement is in Standby", async || Ok(put_in_standby(sandbox).len() == 2)).await?;
    sandbox.remove_policy("pool").await
}

struct Installation {
    replicas: Vec<Controller>,
    /// RBAC and IAM alike.
    granted: BTreeSet<String>,
}

impl Installation {
    /// Installs the chart, allows only the module's actions for `iam_features`, and runs each replica.
    async fn start(sandbox: &Sandbox, values: Value, iam_features: &[&str]) -> Result<Self> {
        let policy: BTreeMap<String, Vec<String>> = serde_json::from_str(&read("deploy/terraform/iam-actions.json")?)?;
        let actions = iam_features.iter().flat_map(|feature| policy[*feature].clone());
        sandbox.aws.allow_only(actions.clone());
        sandbox.add_node().await?;
        let mut granted = release::install(sandbox, &[values])?.permissions();
        granted.extend(actions);
        let mut replicas = Vec::new();
        for pod in release::pods(sandbox).await? {
            replicas.push(release::controller(sandbox, &pod).await?.start().await?);
        }
        Ok(Self { replicas, granted })
    }

    /// A metric's sum over the replicas.
    async fn count(&self, metric: &str, labels: &[(&str, &str)]) -> Result<i64> {
        let mut sum = 0;
        for replica in &self.replicas {
            sum += replica.metrics().await?.count(metric, labels);
        }
        Ok(sum)
    }

    async fn expect_all_used_and_none_denied(&self, sandbox: &Sandbox) -> Result<()> {
        for action in self.granted.iter().filter(|action| !UNSEEN.contains(&action.as_str())) {
            // The list that begins a watch is counted as the watch.
            let watch = Some(action.replace("list ", "watch ")).filter(|watch| self.granted.contains(watch));
            let action = watch.as_ref().filter(|watch| *watch != "watch pods").unwrap_or(action);
            let used = async || Ok(self.count("vacate_api_requests_total", &[("action", action)]).await? > 0);
            sandbox.eventually(&format!("`{action}` is used"), used).await?;
        }
        assert_eq!(self.count("vacate_api_errors_total", &[("kind", "denied")]).await?, 0, "{}", sandbox.report());
        Ok(())
    }
}
