//! A scale-down pass and a search for room in a large cluster. No API server here could hold one, so the objects are made up, and go
//! straight to the cache's parser.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_cluster::SnapshotReader;
use vacate_core::{
    InstanceId,
    planner::{Candidate, ConsolidationRequest, ConsolidationResult, Finding, consolidate},
    policy::DisruptionBudget,
};
use vacate_scheduling::{NodeTemplate, Packing, Snapshot, Successors, UnplacedPod, UpcomingNodes};

use super::table::{Figure, Table};
use crate::controller::memory;

const PODS_PER_NODE: usize = 30;
/// The first pods of each node are those of `DaemonSets`.
const DAEMONS: usize = 3;
const ZONES: usize = 3;
const POOLS: usize = 4;
const TARGET: Duration = Duration::from_secs(2);

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const DRIVER: &str = "ebs.csi.aws.com";

pub fn run(table: &Table, nodes: usize) -> Result<()> {
    let before = peak_memory()?;
    for nodes in [nodes.div_ceil(10), nodes] {
        let mut fleet = Fleet::new(nodes)?;
        let leaving: Vec<_> = (0..nodes).step_by(50).collect();
        for (state, is_full, leaving) in
            [("half full", false, &[][..]), ("2% leaving", false, &leaving), ("full", true, &[])]
        {
            fleet.size_nodes(is_full)?;
            let (inquiry, start) = (inquiry(nodes, leaving)?, Instant::now());
            let answer = consolidate(
                &fleet.reader.snapshot(),
                &fleet.budgets,
                &inquiry,
                &ConsolidationResult::default(),
                Timestamp::now(),
            );
            let time = start.elapsed();
            let removable = answer.findings.values().filter(|finding| matches!(finding, Finding::Spare { .. })).count();
            ensure!(if is_full { removable == 0 } else { removable > nodes / 2 }, "{removable} {state} nodes can go");
            let measure = format!("Planning pass, {nodes} nodes, {state}; {removable} can go");
            table.at_most(&measure, Figure::Millis(time), Figure::Millis(TARGET));
            if leaving.is_empty() {
                for warned in [1, nodes.div_ceil(50)] {
                    find_room(table, &fleet.reader.snapshot(), state, warned);
                }
            }
        }
        let measure = format!("Cache and pass, {nodes} nodes and {} pods", nodes * PODS_PER_NODE);
        table.note(&measure, Figure::Bytes(peak_memory()? - before));
    }
    Ok(())
}

/// The question that a drain with `waitForRoom` waits for, with a replacement coming for each warned node.
fn find_room(table: &Table, snapshot: &Snapshot, state: &str, warned: usize) {
    let names: Vec<_> = (0..warned).map(name).collect();
    let replacement = |node: usize| {
        let template =
            NodeTemplate { like: Some(name(node)), zone: (node % ZONES).to_string(), ..NodeTemplate::default() };
        UpcomingNodes { choices: vec![vec![template]], count: 1 }
    };
    let (upcoming, start) = ((0..warned).map(replacement).collect::<Vec<_>>(), Instant::now());
    let leaving: Vec<_> = names.iter().map(String::as_str).collect();
    let snapshot = &Successors::default().add_to(snapshot.clone(), &leaving, Timestamp::now());
    let unplaced = UnplacedPod::find(snapshot, &leaving);
    let held = Packing::new(snapshot, &unplaced, &upcoming).places.into_iter().flatten().count();
    let measure =
        format!("Room, {} nodes, {state}, {warned} warned; {held} of {} held", snapshot.nodes.len(), unplaced.len());
    table.at_most(&measure, Figure::Millis(start.elapsed()), Figure::Millis(TARGET));
}

/// Asks about every node, and about 100 together.
fn inquiry(nodes: usize, leaving: &[usize]) -> Result<ConsolidationRequest> {
    let candidate = |node| {
        let instance = InstanceId::parse(&format!("i-{node:017x}")).context("the instance id is malformed")?;
        Ok(Candidate { instance, node: name(node), may_move_pods: true })
    };
    let candidates = (0..nodes).filter(|node| !leaving.contains(node)).map(candidate).collect::<Result<Vec<_>>>()?;
    let lineups = [("all".to_owned(), candidates.iter().take(100).cloned().collect())].into();
    Ok(ConsolidationRequest {
        candidates,
        lineups,
        leaving: leaving.iter().copied().map(name).collect(),
        ..ConsolidationRequest::default()
    })
}

fn peak_memory() -> Result<u64> {
    memory(std::process::id(), "VmHWM:")
}

fn name(node: usize) -> String {
    format!("ip-10-0-{}-{}.ec2.internal", node / 250, node % 250)
}

struct Fleet {
    reader: SnapshotReader,
    budgets: Vec<DisruptionBudget>,
    rng: Rng,
    /// By node, the thousandths of a CPU that its pods request.
    used: Vec<u64>,
}

impl Fleet {
    /// Nodes take zones and pools in turn, and so do the replicas of each app within its pool.
    fn new(nodes: usize) -> Result<Self> {
        let (reader, rng) = (SnapshotReader::default(), Rng::with_seed(1));
        let mut fleet = Self { reader, budgets: Vec::new(), rng, used: vec![0; nodes] };
        for (node, daemon) in (0..nodes).flat_map(|node| (0..DAEMONS).map(move |daemon| (node, daemon))) {
            let mut pod = template(&format!("agent-{daemon}"), "kube-system", "DaemonSet", 50, 64);
            pod["spec"]["containers"][0]["ports"] = json!([{"hostPort": 9100 + daemon, "protocol": "TCP"}]);
            fleet.add_pod(pod, node, node, 50)?;
        }
        let mut app = 0;
        for pool in 0..POOLS {
            let members = (pool..nodes).step_by(POOLS);
            let mut slots = members.clone().cycle().take(members.len() * (PODS_PER_NODE - DAEMONS)).peekable();
            while slots.peek().is_some() {
                // Most apps are small, and most pods belong to large ones.
                let most = [5, 5, 5, 5, 5, 5, 30, 30, 30, 100][app % 10] * if app % 100 == 99 { 10 } else { 1 };
                let replicas = fleet.rng.usize(1..=most.min(members.len().div_ceil(2)));
                fleet.add_app(app, pool, slots.by_ref().take(replicas))?;
                app += 1;
            }
        }
        Ok(fleet)
    }

    fn add_app(&mut self, number: usize, pool: usize, nodes: impl Iterator<Item = usize>) -> Result<()> {
        let (app, namespace) = (format!("app-{number}"), format!("team-{}", number % 200));
        let (cpu, memory) = (self.rng.u64(2..=20) * 50, self.rng.u64(1..=32) * 64);
        let selector = json!({"matchLabels": {"app": app}});
        let term = |key| json!([{"labelSelector": selector, "topologyKey": key}]);
        let spread = |key, skew| json!({"labelSelector": selector, "topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"});
        let style = self.rng.u8(..20);
        let is_stateful = style < 2;
        let mut pod = template(&app, &namespace, if is_stateful { "StatefulSet" } else { "ReplicaSet" }, cpu, memory);
        let spec = &mut pod["spec"];
        if pool > 0 {
            spec["nodeSelector"] = json!({"pool": pool.to_string()});
            spec["tolerations"] = json!([{"key": "pool", "value": pool.to_string()}]);
        }
        match style {
            2..=4 => spec["affinity"]["podAntiAffinity"][REQUIRED] = term(HOST),
            5..=7 => spec["topologySpreadConstraints"] = json!([spread(ZONE, 1)]),
            8 => spec["topologySpreadConstraints"] = json!([spread(ZONE, 1), spread(HOST, 2)]),
            9 if number % 10 == 9 => spec["affinity"]["podAffinity"][REQUIRED] = term(ZONE),
            10 => spec["containers"][0]["ports"] = json!([{"hostPort": 10_000 + number, "protocol": "TCP"}]),
            _ => {}
        }
        if number.is_multiple_of(3) {
            let (name, selector) = (app.clone(), serde_json::from_value(selector.clone())?);
            self.budgets.push(DisruptionBudget { namespace, name, selector, allows: true, allows_unready: true });
        }
        for (replica, node) in nodes.enumerate() {
            let mut pod = pod.clone();
            if is_stateful {
                self.add_volume(&mut pod, &format!("{app}-{replica}"), node)?;
            }
            self.add_pod(pod, replica, node, cpu)?;
        }
        Ok(())
    }

    fn add_volume(&mut self, pod: &mut Value, name: &str, node: usize) -> Result<()> {
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = json!(name);
        pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        self.read(&json!({
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": pod["metadata"]["namespace"]},
            "spec": {"volumeName": name},
            "status": {"phase": "Bound"},
        }))?;
        let zone = json!({"key": ZONE, "operator": "In", "values": [(node % ZONES).to_string()]});
        let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}});
        let spec = json!({"csi": {"driver": DRIVER}, "nodeAffinity": affinity});
        self.read(&json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
    }

    fn add_pod(&mut self, mut pod: Value, replica: usize, node: usize, cpu: u64) -> Result<()> {
        let app = pod["metadata"]["labels"]["app"].as_str().unwrap_or_default();
        pod["metadata"]["name"] = json!(format!("{app}-7c9d6b5f48-{replica:05}"));
        pod["spec"]["nodeName"] = json!(name(node));
        self.used[node] += cpu;
        self.read(&pod)
    }

    /// Writes the Nodes. Full ones still have room for the smaller pods.
    fn size_nodes(&mut self, is_full: bool) -> Result<()> {
        for node in 0..self.used.len() {
            let (name, pool) = (name(node), (node % POOLS).to_string());
            let cpu = if is_full { self.used[node] + 250 } else { 32_000 };
            self.read(&json!({
                "kind": "Node",
                "metadata": {"name": name, "labels": {HOST: name, ZONE: (node % ZONES).to_string(), "pool": pool}},
                "spec": {"taints": if pool == "0" { json!([]) } else { json!([{"key": "pool", "value": pool, "effect": "NoSchedule"}]) }},
                "status": {
                    "allocatable": {"cpu": format!("{cpu}m"), "memory": "64Gi", "pods": "110"},
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            }))?;
            let drivers = json!([{"name": DRIVER, "allocatable": {"count": 25}}]);
            self.read(&json!({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}))?;
        }
        Ok(())
    }

    fn read(&mut self, object: &Value) -> Result<()> {
        Ok(self.reader.read(&object.to_string())?)
    }
}

fn template(app: &str, namespace: &str, owner: &str, cpu: u64, memory: u64) -> Value {
    let labels = json!({"app": app, "team": namespace, "pod-template-hash": "7c9d6b5f48", "app.kubernetes.io/managed-by": "Helm"});
    let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
    json!({
        "kind": "Pod",
        "metadata": {"namespace": namespace, "labels": labels, "ownerReferences": [{"kind": owner, "controller": true}]},
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}
