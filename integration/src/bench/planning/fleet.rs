//! The made-up cluster.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use vacate_cluster::SnapshotReader;
use vacate_core::policy::DisruptionBudget;

pub const PODS_PER_NODE: usize = 30;
/// The first pods of each node are those of `DaemonSets`.
const DAEMONS: usize = 3;
pub const ZONES: usize = 3;
pub const POOLS: usize = 4;

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const DRIVER: &str = "ebs.csi.aws.com";

pub fn name(node: usize) -> String {
    format!("ip-10-0-{}-{}.ec2.internal", node / 250, node % 250)
}

pub struct Fleet {
    pub reader: SnapshotReader,
    pub budgets: Vec<DisruptionBudget>,
    rng: Rng,
    /// By node, the thousandths of a CPU that its pods request.
    used: Vec<u64>,
}

impl Fleet {
    /// Nodes take zones and pools in turn, and so do the replicas of each app within its pool.
    pub fn new(nodes: usize) -> Result<Self> {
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
    pub fn size_nodes(&mut self, is_full: bool) -> Result<()> {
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
