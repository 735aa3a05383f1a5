//! What the simulation remembers from one node to the next changes no answer.

use fastrand::Rng;
use serde_json::json;
use vacate_scheduling::Simulation;

use crate::{HOST, Object, REQUIRED, ZONE, node, object, pod, snapshot};

const APPS: [&str; 4] = ["ant", "bee", "cat", "dog"];
const ZONES: [&str; 3] = ["a", "b", "c"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A replica with up to two rules, which are mostly about its own app.
fn template(rng: &mut Rng, app: &str) -> Object {
    let mut pod = pod(app, "").cpu(pick(rng, &["250m", "500m", "1"]));
    for _ in 0..rng.usize(..=2) {
        let other = pick(rng, &APPS);
        let selector = json!({"matchLabels": {"app": pick(rng, &[app, app, other])}});
        let term = Object(json!({"labelSelector": selector, "topologyKey": pick(rng, &[HOST, ZONE])}));
        pod = match rng.u8(..4) {
            0 => pod.with(&format!("spec affinity podAntiAffinity {REQUIRED}"), vec![term.with("topologyKey", HOST).0]),
            1 => pod.with(&format!("spec affinity podAffinity {REQUIRED}"), vec![term.0]),
            _ => {
                let policy = pick(rng, &["Honor", "Ignore"]);
                let spread = term.with("maxSkew", rng.u8(1..=3)).with("nodeTaintsPolicy", policy);
                pod.with("spec topologySpreadConstraints", vec![spread.0])
            }
        };
    }
    pod
}

/// Replicas land on any of the nodes. Those of the last app have a volume each, in any zone.
fn cluster(rng: &mut Rng, nodes: &[String]) -> Vec<Object> {
    let mut objects = vec![object("Node", "inert"), pod("pending", "")];
    for name in nodes {
        objects.push(node(name).with("status allocatable cpu", pick(rng, &["1", "2", "4"])));
    }
    for zone in ZONES {
        objects.push(object("PersistentVolume", zone).label(ZONE, zone).with("spec nfs", json!({})));
    }
    for app in APPS {
        let template = template(rng, app);
        for number in 0..rng.usize(1..=nodes.len()) {
            let (name, node) = (format!("{app}{number}"), nodes[rng.usize(..nodes.len())].as_str());
            let mut pod = template.clone().with("metadata name", name.as_str()).with("spec nodeName", node);
            if APPS.last() == Some(&app) {
                let claim = object("PersistentVolumeClaim", &name).with("metadata namespace", "default");
                objects.push(claim.with("spec volumeName", pick(rng, &ZONES)).with("status phase", "Bound"));
                pod = pod.with("spec volumes", json!([{"persistentVolumeClaim": {"claimName": name}}]));
            }
            objects.push(pod);
        }
    }
    objects
}

#[test]
fn a_node_gets_the_answer_that_a_check_of_every_pod_gives() {
    let (mut spare, mut needed) = (0, 0);
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let nodes: Vec<_> = (0..rng.usize(4..20)).map(|number| format!("{}{number}", pick(&mut rng, &ZONES))).collect();
        let snapshot = snapshot(&cluster(&mut rng, &nodes));
        let nodes: Vec<_> = nodes.iter().map(String::as_str).collect();
        let (leaving, candidates) = nodes.split_at(rng.usize(..2));
        let mut simulation = Simulation::new(&snapshot, leaving);
        for node in candidates {
            // There is no short cut for two nodes, and this one has no pods, no labels and no room.
            let expected = simulation.without(&[node, "inert"]);
            assert_eq!(simulation.without(&[node]), expected, "seed {seed}, node {node}");
            *if expected.is_ok() { &mut spare } else { &mut needed } += 1;
        }
    }
    assert!(spare > 2000 && needed > 2000, "{spare} spare, {needed} needed");
}
