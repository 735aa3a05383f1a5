//! What the tests of `risks` share.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, api::PostParams};
use serde_json::{Value, from_value, json};
use vacate_sandbox::{Result, Sandbox, Worker, aws::Image};

/// What `vacate help risks` asks for, by API group.
pub const READS: [(&str, &str); 8] = [
    ("", "nodes"),
    ("", "pods"),
    ("", "namespaces"),
    ("", "persistentvolumeclaims"),
    ("", "persistentvolumes"),
    ("apps", "deployments"),
    ("policy", "poddisruptionbudgets"),
    ("storage.k8s.io", "csinodes"),
];

/// Adds the right to list these to the role, or makes that all of it.
pub async fn allow_lists(sandbox: &Sandbox, reads: &[(&str, &str)], only: bool) -> Result<()> {
    let rule =
        |(group, resource): &(&str, &str)| json!({"apiGroups": [group], "resources": [resource], "verbs": ["list"]});
    let lists: Vec<_> = from_value(reads.iter().map(rule).collect())?;
    sandbox.edit_role(|rules| *rules = [if only { Vec::new() } else { rules.clone() }, lists].concat()).await
}

/// Adds a node with each of the `pools` as a label.
pub async fn add_node(sandbox: &Sandbox, name: &str, zone: &str, cpus: usize, pools: &[&str]) -> Result<Worker> {
    let node = sandbox.add_node().name(name).instance(|instance| {
        zone.clone_into(&mut instance.zone);
        instance.image = Some(Image { cpus, ..Image::default() });
    });
    pools.iter().fold(node, |node, pool| node.label(pool, "true")).await
}

pub fn budgets(sandbox: &Sandbox) -> Api<PodDisruptionBudget> {
    Api::default_namespaced(sandbox.client.clone())
}

/// Adds a budget with any `spec` for an app's pods, and waits until its status is computed.
pub async fn add_budget(sandbox: &Sandbox, name: &str, app: &str, mut spec: Value) -> Result<()> {
    spec["selector"] = json!({"matchLabels": {"app": app}});
    let budget = from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
    budgets(sandbox).create(&PostParams::default(), &budget).await?;
    let computed =
        async || Ok(budgets(sandbox).get(name).await?.status.is_some_and(|it| it.observed_generation > Some(0)));
    sandbox.eventually(&format!("the budget {name} is computed"), computed).await
}

pub fn risks(answer: &Value) -> impl Iterator<Item = &Value> {
    answer["risks"].as_array().into_iter().flatten()
}
