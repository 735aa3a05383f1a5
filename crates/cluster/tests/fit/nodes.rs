//! Which nodes suit a pod: their state, taints, labels and volumes.

use serde_json::{Value, json};

use crate::{Object, REQUIRED, ZONE, fits, node, object, pod, stays};

#[test]
fn only_ready_schedulable_nodes_take_pods() {
    let unready = node("b").with("status conditions", json!([{"type": "Ready", "status": "Unknown"}]));
    for b in [unready, node("b").with("spec unschedulable", true), node("b").terminating()] {
        stays("no other node takes pods", &[b, pod("web", "a")]);
    }
    fits(&[node("a").with("spec unschedulable", true), pod("web", "a")]);
}

#[test]
fn taints_must_be_tolerated() {
    let tainted = |effect| node("b").with("spec taints", json!([{"key": "team", "value": "red", "effect": effect}]));
    let web = |toleration| pod("web", "a").with("spec tolerations", vec![toleration]);
    fits(&[tainted("PreferNoSchedule"), pod("web", "a")]);
    fits(&[tainted("NoSchedule"), web(json!({"key": "team", "value": "red"}))]);
    fits(&[tainted("NoExecute"), web(json!({"operator": "Exists", "effect": "NoExecute"}))]);
    stays("taints", &[tainted("NoExecute"), pod("web", "a")]);
    stays("taints", &[tainted("NoSchedule"), web(json!({"key": "team", "value": "blue"}))]);
    stays("taints", &[tainted("NoSchedule"), web(json!({"key": "team", "operator": "Exists", "effect": "NoExecute"}))]);
}

#[test]
fn node_selectors_and_every_operator_of_affinity_hold() {
    fits(&[pod("web", "a").with("spec nodeSelector", json!({ZONE: "b"}))]);
    stays("node selector", &[pod("web", "a").with("spec nodeSelector", json!({ZONE: "a"}))]);
    let test = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let term = |key, operator, values| json!({"matchExpressions": [test(key, operator, values)]});
    let cluster = |terms: Value| {
        let path = format!("spec affinity nodeAffinity {REQUIRED} nodeSelectorTerms");
        [node("b").label("size", "8"), pod("web", "a").with(&path, terms)]
    };
    for (good, bad) in [
        (term("size", "In", &["4", "8"]), term("size", "In", &["4"])),
        (term("absent", "NotIn", &["8"]), term("size", "NotIn", &["8"])),
        (term("size", "Exists", &[]), term("absent", "Exists", &[])),
        (term("absent", "DoesNotExist", &[]), term("size", "DoesNotExist", &[])),
        (term("size", "Gt", &["7"]), term("size", "Gt", &["8"])),
        (term("size", "Lt", &["10"]), term(ZONE, "Lt", &["10"])),
        (json!({"matchFields": [test("metadata.name", "In", &["b"])]}), json!({})),
        (term(ZONE, "In", &["b"]), json!({"matchExpressions": [test(ZONE, "In", &["b"]), test("size", "Gt", &["8"])]})),
    ] {
        fits(&cluster(json!([bad, good])));
        stays("node selector", &cluster(json!([bad])));
    }
}

/// A pod with a claim and an EBS volume of the same name.
fn stateful(name: &str, node: &str) -> [Object; 3] {
    let claim = object("PersistentVolumeClaim", name).with("metadata namespace", "default");
    [
        pod(name, node).with("spec volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}])),
        claim.with("spec volumeName", name).with("status phase", "Bound"),
        object("PersistentVolume", name).with("spec csi driver", "ebs.csi.aws.com"),
    ]
}

fn attaches(count: u64) -> Object {
    object("CSINode", "b").with("spec drivers", json!([{"name": "ebs.csi.aws.com", "allocatable": {"count": count}}]))
}

#[test]
fn volumes_keep_a_pod_in_their_zone() {
    let [db, claim, volume] = stateful("db", "a");
    let by_affinity = |zone| {
        let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
        volume.clone().with("spec nodeAffinity required nodeSelectorTerms", terms)
    };
    let by_label = |zones| volume.clone().label("failure-domain.beta.kubernetes.io/zone", zones);
    for (near, far) in [(by_affinity("b"), by_affinity("a")), (by_label("a__b"), by_label("a"))] {
        fits(&[attaches(1), db.clone(), claim.clone(), near]);
        stays("reach its volumes", &[attaches(1), db.clone(), claim.clone(), far]);
    }
}

#[test]
fn a_node_attaches_only_so_many_volumes_and_only_with_the_driver() {
    let cluster = |b| [&[b][..], &stateful("db1", "a"), &stateful("db2", "a"), &stateful("db3", "b")].concat();
    fits(&cluster(attaches(3)));
    fits(&cluster(object("CSINode", "b").with("spec drivers", json!([{"name": "ebs.csi.aws.com"}]))));
    stays("could take every place", &cluster(attaches(2)));
    stays("has room", &cluster(object("CSINode", "b").with("spec drivers", Value::Null)));
}

#[test]
fn a_volume_that_is_missing_strange_or_shared_keeps_the_node() {
    let [db, claim, volume] = stateful("db", "a");
    stays("which has no volume", &[db.clone(), claim.clone()]);
    stays("which has no volume", &[db.clone(), claim.clone().with("status phase", "Pending"), volume.clone()]);
    stays("not simulated", &[db.clone(), claim.clone(), volume.clone().with("spec", json!({"iscsi": {}}))]);
    let twin = db.clone().with("metadata name", "twin");
    let shared = |mode| {
        [attaches(9), db.clone(), twin.clone(), volume.clone(), claim.clone().with("spec accessModes", vec![mode])]
    };
    stays("only one node can use", &shared("ReadWriteOnce"));
    fits(&shared("ReadWriteMany"));
}
