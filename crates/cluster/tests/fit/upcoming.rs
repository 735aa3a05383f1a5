//! Pods on nodes that do not exist yet.

use serde_json::json;
use vacate_scheduling::{Choice, NodeTemplate, Packing, Taint, UnplacedPod, UpcomingNodes};

use super::{HOST, Object, REQUIRED, node, object, pod, snapshot, unplaced::refused};

fn like(node: &str, zone: &str) -> NodeTemplate {
    NodeTemplate { like: Some(node.into()), zone: zone.into(), ..NodeTemplate::default() }
}

fn nodes(count: usize, choices: &[&[NodeTemplate]]) -> UpcomingNodes {
    UpcomingNodes { choices: choices.iter().map(|list| list.to_vec()).collect(), count }
}

/// How many pods find no place, and the zones of the nodes that are used. All nodes are leaving.
fn pack(objects: &[Object], upcoming: &[UpcomingNodes]) -> (usize, Vec<String>) {
    let snapshot = snapshot(objects);
    let leaving: Vec<_> = snapshot.nodes.keys().map(|name| &**name).collect();
    let packing = Packing::new(&snapshot, &UnplacedPod::find(&snapshot, &leaving), upcoming);
    let zones =
        packing.nodes.iter().map(|&Choice { source, list, at }| upcoming[source].choices[list][at].zone.clone());
    (packing.places.iter().filter(|place| place.is_none()).count(), zones.collect())
}

#[test]
fn the_pods_of_full_nodes_fit_on_as_many_of_their_like_whatever_their_sizes() {
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (count, mut objects) = (random.usize(1..6), Vec::new());
        for name in (0..count).map(|at| format!("a{at}")) {
            objects.extend([node(&name), pod(&format!("agent{name}"), &name).owner("DaemonSet").cpu("500m")]);
            let mut free = 3500;
            while free > 0 {
                let millis = free.min(100 * random.usize(1..30));
                objects.push(pod(&format!("web{}", objects.len()), &name).cpu(&format!("{millis}m")));
                free -= millis;
            }
        }
        assert_eq!(pack(&objects, &[nodes(count + 1, &[&[like("a0", "a")]])]), (0, vec!["a".to_owned(); count]));
        assert_ne!(pack(&objects, &[nodes(count - 1, &[&[like("a0", "a")]])]).0, 0);
    }
}

#[test]
fn a_volume_chooses_the_zone_under_any_key_and_other_pods_prefer_their_own() {
    let key = "topology.example.com/zone";
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": ["c"]}]}]);
    let volume = [
        object("PersistentVolume", "disk")
            .with("spec nfs", json!({}))
            .with("spec nodeAffinity required nodeSelectorTerms", terms),
        (object("PersistentVolumeClaim", "data").with("metadata namespace", "default"))
            .with("spec volumeName", "disk")
            .with("status phase", "Bound"),
        pod("zoned", "b")
            .with("spec volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])),
    ];
    let (plain, zones) = ([node("b").label(key, "b"), pod("web", "b")], ["a", "b", "c"].map(|zone| like("b", zone)));
    let all = [&plain[..], &volume].concat();
    assert_eq!(pack(&plain, &[nodes(2, &[&zones])]), (0, vec!["b".into()]));
    assert_eq!(pack(&all, &[nodes(2, &[&zones])]), (0, vec!["c".into()]));
    assert_eq!(pack(&all, &[nodes(2, &[&zones[..2]])]), (1, vec!["b".into()]));
    // The order of the lists comes before a pod's own zone.
    assert_eq!(pack(&plain, &[nodes(2, &[&zones[..1], &zones])]), (0, vec!["a".into()]));
}

#[test]
fn a_template_has_the_lasting_taints_of_its_like_and_its_own_labels() {
    let tainted =
        |key: &str| [node("a").with("spec taints", json!([{"key": key, "effect": "NoSchedule"}])), pod("web", "a")];
    let upcoming = [nodes(1, &[&[like("a", "a")]])];
    assert_eq!(pack(&tainted("aws-node-termination-handler/spot-itn"), &upcoming).0, 0);
    assert_eq!(pack(&tainted("dedicated"), &upcoming).0, 1);

    let picky = [node("a").label("market", "spot"), pod("web", "a").with("spec nodeSelector market", "spot")];
    let labelled = NodeTemplate { labels: [("market".into(), "on-demand".into())].into(), ..like("a", "a") };
    let taints = vec![Taint { key: "gpu".into(), effect: "NoSchedule".into(), ..Taint::default() }];
    let choices: [&[_]; 3] = [&[labelled], &[NodeTemplate { taints, ..like("a", "a") }], &[like("a", "b")]];
    assert_eq!(pack(&picky, &[nodes(1, &choices)]), (0, vec!["b".into()]));
}

#[test]
fn an_unknown_node_is_good_for_one_pending_pod_and_for_none_that_runs() {
    let unknown = [nodes(3, &[&[NodeTemplate { zone: "a".into(), ..NodeTemplate::default() }]])];
    let picky = |name| refused(name).cpu("1").with("spec nodeSelector pool", "workers");
    assert_eq!(pack(&[node("a"), pod("web", "a"), picky("job1"), picky("job2")], &unknown), (1, vec!["a".into(); 2]));
}

#[test]
fn replicas_that_avoid_each_other_take_a_node_each() {
    let term = json!([{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let apart = |name, node| pod(name, node).with(&format!("spec affinity podAntiAffinity {REQUIRED}"), term.clone());
    let objects = [node("a1"), node("a2"), apart("web1", "a1"), apart("web2", "a2")];
    assert_eq!(pack(&objects, &[nodes(3, &[&[like("a1", "a")]])]).1.len(), 2);
}
