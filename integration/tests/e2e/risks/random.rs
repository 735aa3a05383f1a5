//! A seeded cluster around a node or a zone that is about to be lost.

use std::time::Duration;

use fastrand::Rng;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, from_value, json};
use vacate_sandbox::{Result, Sandbox, Worker};

use super::support::{add_budget, add_node};

/// The node that goes. The names of any that go with it begin so.
pub const DOOMED: &str = "doomed";
pub const ZONE: &str = "us-east-1a";
const WORKLOADS: usize = 12;
/// A replacement must not be Ready before the evictions that went with its own are through.
const START: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pod,
    Deployment,
    StatefulSet,
}

#[derive(Debug)]
pub struct Workload {
    pub name: String,
    pub kind: Kind,
    /// How many of its pods start on the doomed node, and how many more there are.
    here: usize,
    elsewhere: usize,
    /// The label that it selects. Only the doomed node has them all.
    pool: &'static str,
    cpus: usize,
    grace: i64,
    is_apart: bool,
    pub is_unready: bool,
    pub surges: bool,
    budgets: Vec<Value>,
}

impl Workload {
    fn random(at: usize, rng: &mut Rng) -> Self {
        let kind = [Kind::Pod, Kind::StatefulSet].get(rng.usize(..8)).copied().unwrap_or(Kind::Deployment);
        let is_deployment = kind == Kind::Deployment;
        let pool = ["roomy", "roomy", "roomy", "tight", "tight", "closed"][rng.usize(..6)];
        let is_apart = is_deployment && pool == "roomy" && rng.u8(..4) == 0;
        let here = if is_deployment && !is_apart { rng.usize(1..=3) } else { 1 };
        let elsewhere = if is_deployment && pool == "roomy" { rng.usize(..=2) } else { 0 };
        let budgets = match rng.u8(..10) {
            0 | 1 => vec![json!({"minAvailable": here + elsewhere})],
            2 => vec![json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})],
            3 => vec![json!({"minAvailable": 0}); 2],
            4..=6 if kind != Kind::Pod => vec![json!({"maxUnavailable": rng.usize(1..=2)})],
            _ => Vec::new(),
        };
        let is_unready = rng.u8(..8) == 0;
        Self {
            name: format!("w{at:02}"),
            kind,
            here,
            elsewhere,
            pool,
            cpus: if pool == "tight" { rng.usize(1..=2) } else { 0 },
            grace: [10, 30, 60, 180, 600][rng.usize(..5)],
            is_apart,
            is_unready,
            surges: is_deployment && !is_unready && rng.u8(..4) == 0,
            budgets,
        }
    }

    pub fn replicas(&self) -> usize {
        self.here + self.elsewhere
    }

    /// While the doomed node is the only one.
    async fn create(&self, sandbox: &Sandbox, doomed: &Worker) -> Result<()> {
        let mut builder = match self.kind {
            Kind::Pod => sandbox.add_pod(&self.name, doomed).held(),
            Kind::Deployment => sandbox.add_deployment(&self.name, self.here.try_into()?).held(),
            // Its replacement waits until it is gone, so it cannot be held.
            Kind::StatefulSet => sandbox.add_stateful_set(&self.name, ZONE),
        };
        let away =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [DOOMED]}]});
        let apart =
            json!({"labelSelector": {"matchLabels": {"app": self.name}}, "topologyKey": "kubernetes.io/hostname"});
        let affinity = from_value(json!({
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": away}]},
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": self.is_apart.then_some([apart])},
        }))?;
        builder = builder.cpus(self.cpus).grace_seconds(self.grace).starts_in(START).no_wait().spec(|spec| {
            spec.node_selector = Some([(self.pool.to_owned(), "true".to_owned())].into());
            spec.affinity = Some(affinity);
        });
        if self.is_unready {
            builder = builder.unready();
        }
        builder.annotation("vacate.dev/surge", &self.surges.to_string()).await
    }

    async fn complete(&self, sandbox: &Sandbox) -> Result<()> {
        if self.elsewhere > 0 {
            let scale = Patch::Merge(json!({"spec": {"replicas": self.replicas()}}));
            let deployments = Api::<Deployment>::default_namespaced(sandbox.client.clone());
            deployments.patch(&self.name, &PatchParams::default(), &scale).await?;
        }
        for (at, spec) in self.budgets.iter().enumerate() {
            add_budget(sandbox, &format!("{}-{at}", self.name), &self.name, spec.clone()).await?;
        }
        Ok(())
    }
}

/// Returns the nodes that go: one, or three that are all of [`ZONE`]. The last pods may yet have to start.
pub async fn build(sandbox: &Sandbox, seed: u64, whole_zone: bool) -> Result<(Vec<Worker>, Vec<Workload>)> {
    let mut rng = Rng::with_seed(seed);
    let workloads: Vec<_> = (0..WORKLOADS).map(|at| Workload::random(at, &mut rng)).collect();
    let doomed = add_node(sandbox, DOOMED, ZONE, 96, &["roomy", "tight", "closed"]).await?;
    try_join_all(workloads.iter().map(|workload| workload.create(sandbox, &doomed))).await?;
    let count: usize = workloads.iter().map(|workload| workload.here).sum();
    let on_node = kube::api::ListParams::default().fields(&format!("spec.nodeName={DOOMED}"));
    sandbox
        .eventually("the pods are bound", async || Ok(sandbox.pods().list(&on_node).await?.items.len() == count))
        .await?;

    // One zone or the other decides whether volumes can follow their pods.
    let mut zone = || [ZONE, "us-east-1b"][rng.usize(..2)];
    let (zones, prefix) = if whole_zone { ([ZONE; 2], DOOMED) } else { ([zone(), zone()], "") };
    let roomy = add_node(sandbox, &format!("{prefix}roomy-1"), zones[0], 16, &["roomy"]).await?;
    add_node(sandbox, "roomy-2", "us-east-1b", 16, &["roomy"]).await?;
    let tight = add_node(sandbox, &format!("{prefix}tight-1"), zones[1], rng.usize(1..=5), &["tight"]).await?;
    add_node(sandbox, "tight-2", "us-east-1b", rng.usize(1..=5), &["tight"]).await?;
    let closed = sandbox.add_node().name("closed-1").instance(|it| "us-east-1b".clone_into(&mut it.zone));
    closed.label("closed", "true").cordoned().await?;
    try_join_all(workloads.iter().map(|workload| workload.complete(sandbox))).await?;
    Ok((if whole_zone { vec![doomed, roomy, tight] } else { vec![doomed] }, workloads))
}
