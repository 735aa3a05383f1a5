//! The scheduling simulation, rule by rule, on objects as the API server writes them.

mod inter_pod;
mod load;
mod new_node;
mod nodes;
mod packing;
mod room;
mod short_cuts;
mod unplaced;
mod upcoming;

use serde_json::{Value, json};
use vacate_cluster::SnapshotReader;
use vacate_scheduling::{Simulation, Snapshot};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// An object in the making.
#[derive(Clone)]
struct Object(Value);

impl Object {
    /// Sets a field, whose path is separated by spaces.
    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split(' ').fold(&mut self.0, |object, field| &mut object[field]) = value.into();
        self
    }

    fn label(self, key: &str, value: &str) -> Self {
        self.with(&format!("metadata labels {key}"), value)
    }

    fn requests(self, requests: Value) -> Self {
        self.with("spec containers", vec![container(requests)])
    }

    fn cpu(self, cpu: &str) -> Self {
        self.requests(json!({"cpu": cpu}))
    }

    fn owner(self, kind: &str) -> Self {
        self.owner_from("apps/v1", kind)
    }

    fn owner_from(self, api_version: &str, kind: &str) -> Self {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "controller": true});
        self.with("metadata ownerReferences", vec![owner])
    }

    fn terminating(self) -> Self {
        self.with("metadata deletionTimestamp", "2030-01-01T00:00:00Z")
    }
}

fn object(kind: &str, name: &str) -> Object {
    Object(json!({"kind": kind, "metadata": {"name": name}}))
}

fn container(requests: Value) -> Value {
    Object(json!({"name": "main"})).with("resources requests", requests).0
}

/// A Ready node with 4 CPUs, in the zone that the first letter of its name gives.
fn node(name: &str) -> Object {
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
    });
    object("Node", name).label(HOST, name).label(ZONE, &name[..1]).with("status", status)
}

/// A Ready replica that requests nothing. Its name, less any digits, is its `app`.
fn pod(name: &str, node: &str) -> Object {
    (object("Pod", name).owner("ReplicaSet").label("app", name.trim_end_matches(char::is_numeric)))
        .with("metadata namespace", "default")
        .with("spec nodeName", node)
        .with("status conditions", json!([{"type": "Ready", "status": "True"}]))
}

fn snapshot(objects: &[Object]) -> Snapshot {
    let mut reader = SnapshotReader::default();
    for object in objects {
        reader.read(&object.0.to_string()).unwrap();
    }
    reader.snapshot()
}

/// Whether node `a` can go, from a cluster that has it and node `b` unless `objects` replace them.
fn verdict(objects: &[Object]) -> Result<(), String> {
    Simulation::new(&snapshot(&[&[node("a"), node("b")], objects].concat()), &[]).without(&["a"])
}

#[track_caller]
fn fits(objects: &[Object]) {
    assert_eq!(verdict(objects), Ok(()));
}

#[track_caller]
fn stays(why: &str, objects: &[Object]) {
    let verdict = verdict(objects);
    assert!(verdict.as_ref().is_err_and(|error| error.contains(why)), "{verdict:?}");

    // With a pod on the move, the simulation takes short cuts and remembers answers. Neither may turn this into a yes.
    let snapshot = snapshot(&[&[node("a"), node("b"), pod("idle", "")], objects].concat());
    let mut simulation = Simulation::new(&snapshot, &[]);
    let _ = simulation.without(&["b"]);
    assert!(simulation.without(&["a"]).is_err());
}
