//! The real scheduler judges the simulation: where that says that pods fit, it must place them all.
//!
//! Each seed makes a cluster and removes nodes from it, or replaces them with a new one, whatever the simulation says.
//! `make judge` runs many seeds,
//! and prints the counts.

use std::{collections::BTreeMap, fmt::Debug};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    node::v1::RuntimeClass,
    storage::v1::CSINode,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};
use vacate_sandbox::{Result, Sandbox};
use vacate_scheduling::{Simulation, Snapshot};

use super::{
    Followed, follow,
    random::{Dice, Scene},
    replacement::Replacement,
};

const REMOVALS_PER_SEED: usize = 3;

#[derive(Default)]
struct Counts {
    /// The simulation said yes, and the scheduler placed every pod.
    confirmed: usize,
    /// Those of them to which it said no without the new node.
    with_new_node: usize,
    /// It said no, and a pod was left without a place.
    borne_out: usize,
    /// It said no, yet the scheduler placed every pod; by the reason given.
    too_cautious: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Removal,
    Replacement,
}

#[tokio::test]
async fn the_scheduler_places_every_pod_that_the_simulation_says_will_fit() -> Result<()> {
    judge_seeds(Change::Removal).await
}

#[tokio::test]
async fn the_scheduler_places_every_pod_that_is_said_to_fit_with_a_new_node() -> Result<()> {
    judge_seeds(Change::Replacement).await
}

async fn judge_seeds(change: Change) -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>()).context(name);
    let (first, seeds) = (setting("JUDGE_FIRST_SEED", 1)?, setting("JUDGE_SEEDS", 5)?);
    let mut counts = Counts::default();
    for seed in first..first + seeds {
        Box::pin(judge(seed, change, &mut counts)).await.with_context(|| format!("seed {seed}"))?;
    }
    let Counts { confirmed, with_new_node, borne_out, too_cautious } = counts;
    let cautious: usize = too_cautious.values().sum();
    let changes = if change == Change::Removal { "removals" } else { "replacements" };
    let mut lines = vec![
        format!("{seeds} clusters, {} {changes}", confirmed + borne_out + cautious),
        format!("{confirmed:5} said to fit, and all were placed"),
        format!("{borne_out:5} said not to fit, and a pod was left pending"),
        format!("{cautious:5} said not to fit, yet all were placed"),
    ];
    if change == Change::Replacement {
        lines.insert(2, format!("{with_new_node:11} said not to fit without the new node"));
        ensure!(with_new_node > 0, "no new node made a difference, so none was judged");
    }
    lines.extend(too_cautious.iter().map(|(why, count)| format!("{count:11} {why}")));
    println!("{}", lines.join("\n"));
    ensure!(confirmed > 0, "the simulation never said yes, so nothing was judged");
    Ok(())
}

async fn judge(seed: u64, change: Change, counts: &mut Counts) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let followed = follow(&sandbox).await?;
    let mut court = Court { sandbox, followed, dice: Dice::new(seed), templates: BTreeMap::new() };
    let scene = court.dice.scene();
    court.build(scene).await?;
    for _ in 0..REMOVALS_PER_SEED {
        let snapshot = court.settled_snapshot().await?;
        let (nodes, verdict) = if change == Change::Removal {
            let Some(nodes) = court.choose(&snapshot) else { break };
            let verdict = court.cordon_and_ask(&nodes).await?;
            (nodes, verdict)
        } else {
            let Some(chosen) = Replacement::choose(&mut court.dice, &snapshot) else { break };
            counts.with_new_node += usize::from(chosen.verdict.is_ok() && chosen.is_needed);
            court.launch(&chosen).await?;
            court.cordon(&chosen.old).await?;
            (chosen.old, chosen.verdict)
        };
        let unplaced = court.drain(&nodes).await?;
        match &verdict {
            Ok(()) => {
                let unplaced: Vec<_> = unplaced.iter().map(ResourceExt::name_any).collect();
                let placed = async || {
                    Ok(court.pods().await?.iter().all(|it| !unplaced.contains(&it.name_any()) || node_of(it).is_some()))
                };
                let what = format!("{unplaced:?} from {nodes:?} are placed");
                court.sandbox.eventually(&what, placed).await.with_context(|| format!("{snapshot:?}"))?;
                counts.confirmed += 1;
            }
            Err(why) if unplaced.is_empty() => {
                let why = why.split_once(": ").map_or(why.as_str(), |(_, why)| why);
                *counts.too_cautious.entry(why.to_owned()).or_default() += 1;
            }
            Err(_) => {
                counts.borne_out += 1;
                court.delete(&unplaced).await?;
            }
        }
    }
    Ok(())
}

struct Court {
    followed: Followed,
    sandbox: Sandbox,
    dice: Dice,
    /// What each pod was made from, by its name.
    templates: BTreeMap<String, Value>,
}

impl Court {
    async fn build(&mut self, scene: Scene) -> Result<()> {
        let heavy = json!({"metadata": {"name": "heavy"}, "handler": "vm", "overhead": {"podFixed": {"cpu": "300m"}}});
        self.create::<RuntimeClass>(&[heavy]).await?;
        self.create::<CSINode>(&scene.csi_nodes).await?;
        self.create::<PersistentVolume>(&scene.volumes).await?;
        try_join_all(scene.claims.iter().map(|claim| async {
            let claim: PersistentVolumeClaim = from_value(claim.clone())?;
            let claims = Api::namespaced(self.sandbox.client.clone(), &claim.namespace().unwrap_or_default());
            claims.create(&PostParams::default(), &claim).await?;
            let bound = Patch::Merge(json!({"status": {"phase": "Bound"}}));
            anyhow::Ok(claims.patch_status(&claim.name_any(), &PatchParams::default(), &bound).await?)
        }))
        .await?;
        self.create::<Node>(&scene.nodes).await?;
        let refused = self.submit(scene.pods, &[]).await?;
        // Some clusters keep their pending pods.
        if self.dice.one_in(4) { Ok(()) } else { self.delete(&refused).await.map(drop) }
    }

    async fn create<K>(&self, objects: &[Value]) -> Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        let api = Api::<K>::all(self.sandbox.client.clone());
        let create =
            async |object: &Value| anyhow::Ok(api.create(&PostParams::default(), &from_value(object.clone())?).await?);
        try_join_all(objects.iter().map(create)).await.map(drop)
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(Api::all(self.sandbox.client.clone()).list(&ListParams::default()).await?.items)
    }

    fn api_for(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.sandbox.client.clone(), &pod.namespace().unwrap_or_default())
    }

    /// Creates pods, and once the scheduler has tried them all returns those that it refused or put on a `cordoned`
    /// node, which it does if it sees the pod before the cordon.
    async fn submit(&mut self, templates: Vec<Value>, cordoned: &[String]) -> Result<Vec<Pod>> {
        let mut pods = Vec::new();
        for mut template in templates {
            self.dice.bias(&mut template);
            let mut pod: Pod = from_value(template.clone())?;
            pod.metadata.name = Some(format!("{}-{}", pod.name_any(), self.templates.len()));
            self.templates.insert(pod.name_any(), template);
            pods.push(pod);
        }
        try_join_all(pods.iter().map(async |pod| self.api_for(pod).create(&PostParams::default(), pod).await)).await?;
        let is_tried = |pod: &Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            node_of(pod).is_some() || conditions.any(|it| it.reason.as_deref() == Some("Unschedulable"))
        };
        self.sandbox
            .eventually("every pod has been tried", async || Ok(self.pods().await?.iter().all(is_tried)))
            .await?;
        let mut unplaced = self.pods().await?;
        unplaced.retain(|it| node_of(it).is_none_or(|node| cordoned.contains(node)));
        unplaced.retain(|it| pods.iter().any(|pod| pod.name_any() == it.name_any()));
        Ok(unplaced)
    }

    /// Deletes pods at once, and returns their templates in any order.
    async fn delete(&mut self, pods: &[Pod]) -> Result<Vec<Value>> {
        let now = DeleteParams::default().grace_period(0);
        try_join_all(pods.iter().map(async |pod| self.api_for(pod).delete(&pod.name_any(), &now).await)).await?;
        let mut templates: Vec<_> = pods.iter().map(|pod| self.templates[&pod.name_any()].clone()).collect();
        self.dice.rng.shuffle(&mut templates);
        Ok(templates)
    }

    /// The cache's snapshot, once it has every node, and every pod where the API server has it.
    async fn settled_snapshot(&self) -> Result<Snapshot> {
        let is_current = async || {
            let pods = self.pods().await?;
            let nodes = self.sandbox.nodes().list(&ListParams::default()).await?.items;
            let snapshot = self.followed.cache.snapshot().context("the cache has not synced")?;
            let has_pod = |pod: &Pod| {
                let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
                let node = node_of(pod).map_or(Snapshot::PENDING, String::as_str);
                snapshot.pods.get(node).is_some_and(|pods| pods.contains_key(name.as_str()))
            };
            let open = nodes.iter().filter(|node| node.spec.as_ref().and_then(|it| it.unschedulable) != Some(true));
            Ok(snapshot.nodes.len() == nodes.len()
                && snapshot.nodes.values().filter(|node| node.takes_pods).count() == open.count()
                && snapshot.pods.values().map(|pods| pods.len()).sum::<usize>() == pods.len()
                && pods.iter().all(has_pod))
        };
        self.sandbox.eventually("the cache is current", is_current).await?;
        self.followed.cache.snapshot().context("a watch broke")
    }

    /// One node that has pods, or two. A yes is what needs judging, so mostly those that would get one.
    fn choose(&mut self, snapshot: &Snapshot) -> Option<Vec<String>> {
        let mut nodes: Vec<_> =
            snapshot.pods.keys().map(|node| &**node).filter(|node| *node != Snapshot::PENDING).collect();
        self.dice.rng.shuffle(&mut nodes);
        let mut choices = nodes.windows(if self.dice.one_in(4) { 2 } else { 1 });
        let (mut simulation, any) = (Simulation::new(snapshot, &[]), choices.clone().next());
        let favoured = choices.find(|nodes| simulation.without(nodes).is_ok()).filter(|_| !self.dice.one_in(4));
        Some(favoured.or(any)?.iter().map(ToString::to_string).collect())
    }

    async fn cordon(&self, nodes: &[String]) -> Result<()> {
        let api = self.sandbox.nodes();
        try_join_all(nodes.iter().map(|node| api.cordon(node))).await?;
        Ok(())
    }

    /// Asks the simulation as a second look does.
    async fn cordon_and_ask(&mut self, nodes: &[String]) -> Result<Result<(), String>> {
        self.cordon(nodes).await?;
        let Followed { cache, cluster, .. } = &self.followed;
        let snapshot = cache.fresh(cluster, nodes).await?.context("a watch broke")?;
        let names: Vec<_> = nodes.iter().map(String::as_str).collect();
        let (leaving, candidates) = names.split_at(self.dice.rng.usize(..names.len()));
        Ok(Simulation::new(&snapshot, leaving).without(candidates))
    }

    /// Registers the node that a template stood for.
    async fn launch(&self, replacement: &Replacement) -> Result<()> {
        let (like, client) = (&replacement.like, &self.sandbox.client);
        let like = (self.sandbox.nodes().get(like).await?, Api::<CSINode>::all(client.clone()).get(like).await?);
        let (node, csi_node) = replacement.objects(&json!(like.0), &json!(like.1));
        self.create::<CSINode>(&[csi_node]).await?;
        self.create::<Node>(&[node]).await?;
        let is_open = async || {
            let taints = self.sandbox.nodes().get(&replacement.name).await?.spec.and_then(|spec| spec.taints);
            Ok(taints.iter().flatten().all(|taint| !taint.key.starts_with("node.kubernetes.io/")))
        };
        self.sandbox.eventually("the new node takes pods", is_open).await
    }

    /// Moves the pods of cordoned nodes, and returns the replacements that have no place.
    async fn drain(&mut self, nodes: &[String]) -> Result<Vec<Pod>> {
        let api = self.sandbox.nodes();
        // The node controller turns a cordon into a taint, and spread constraints can tell the difference.
        let is_tainted = |node: Node| {
            let mut taints = node.spec.and_then(|spec| spec.taints).into_iter().flatten();
            taints.any(|taint| taint.key == "node.kubernetes.io/unschedulable")
        };
        let tainted =
            async || Ok(try_join_all(nodes.iter().map(|node| api.get(node))).await?.into_iter().all(is_tainted));
        self.sandbox.eventually("the nodes are tainted", tainted).await?;
        let mut unplaced = self.pods().await?;
        unplaced.retain(|pod| node_of(pod).is_some_and(|node| nodes.contains(node)));
        // A replacement must find a place both while its node is being drained and once that is gone.
        let mut to_delete = if self.dice.one_in(2) { nodes } else { &[] };
        // A new pod is tried at once, whereas a refused one waits out a back-off.
        while !unplaced.is_empty() {
            let templates = self.delete(&unplaced).await?;
            for node in std::mem::take(&mut to_delete) {
                api.delete(node, &DeleteParams::default()).await?;
            }
            let before = unplaced.len();
            unplaced = self.submit(templates, nodes).await?;
            if unplaced.len() == before && unplaced.iter().all(|pod| node_of(pod).is_none()) {
                break;
            }
        }
        Ok(unplaced)
    }
}

fn node_of(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}
