//! A node that is to take the place of others.

use serde_json::json;
use vacate_scheduling::{MovingPods, NewNode, NodeTemplate, Resize, Simulation};

use super::{HOST, Object, REQUIRED, ZONE, node, pod, snapshot, unplaced::refused};

fn like_a(zone: &str) -> NodeTemplate {
    NodeTemplate { like: Some("a".into()), zone: zone.into(), ..NodeTemplate::default() }
}

fn resized(old: &[(&str, u64)], new: &[(&str, u64)]) -> NodeTemplate {
    let amounts = |all: &[(&str, u64)]| all.iter().map(|(name, amount)| ((*name).to_owned(), *amount)).collect();
    NodeTemplate { resize: Some(Resize { old: amounts(old), new: amounts(new) }), ..like_a("a") }
}

/// Whether the sums, and then the simulation, let a template's node replace node `a`.
fn verdicts(template: &NodeTemplate, objects: &[Object]) -> (bool, Result<(), String>) {
    let real = snapshot(&[&[node("a")], objects].concat());
    let mut imagined = real.clone();
    let name = template.add_to(&mut imagined, &real);
    let simulation = Simulation::new(&imagined, &[]);
    let has_room = NewNode::new(&simulation, std::slice::from_ref(&name))
        .has_room_for(&MovingPods::of(&simulation, ["a"].into_iter())[0]);
    (has_room, simulation.replacing(&["a"], Some(&name)))
}

fn takes(template: &NodeTemplate, objects: &[Object]) -> bool {
    let (has_room, verdict) = verdicts(template, objects);
    assert_eq!(has_room, verdict.is_ok(), "{verdict:?}");
    has_room
}

#[test]
fn another_type_keeps_the_reserve_and_the_daemon_sets() {
    // Node `a` offers 4 of its 4.2 CPUs.
    let half = resized(&[("cpu", 4200)], &[("cpu", 2000)]);
    let with = |cpu| [pod("agent", "a").owner("DaemonSet").cpu("300m"), pod("web", "a").cpu(cpu)];
    assert!(takes(&half, &with("1500m")) && !takes(&half, &with("1501m")));
}

#[test]
fn the_pod_limit_follows_the_type_only_where_the_network_sets_it() {
    let pods = [pod("web1", "a"), pod("web2", "a"), pod("web3", "a")];
    assert!(!takes(&resized(&[("pods", 110)], &[("pods", 2)]), &pods));
    assert!(takes(&resized(&[("pods", 234)], &[("pods", 2)]), &pods));
}

#[test]
fn an_unrelated_node_has_only_the_labels_and_devices_that_tags_give() {
    let (gpu, unrelated) = ("example.com/gpu", NodeTemplate { is_unrelated: true, ..like_a("a") });
    let picky = [node("a").label("pool", "x"), pod("web", "a").with("spec nodeSelector pool", "x")];
    assert!(takes(&like_a("a"), &picky) && !takes(&unrelated, &picky));
    assert!(takes(&NodeTemplate { labels: [("pool".into(), "x".into())].into(), ..unrelated.clone() }, &picky));

    let hungry = [
        node("a").with(&format!("status allocatable {gpu}"), "1"),
        pod("web", "a").requests(json!({gpu: "1", "cpu": "2"})),
    ];
    let saying = |cpu| NodeTemplate { resources: vec![(gpu.into(), 1), ("cpu".into(), cpu)], ..unrelated.clone() };
    assert!(!takes(&unrelated, &hungry) && takes(&saying(2000), &hungry) && !takes(&saying(1000), &hungry));
}

#[test]
fn rules_about_other_pods_are_left_to_the_simulation() {
    let term = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let apart = |name, node| pod(name, node).with(&format!("spec affinity podAntiAffinity {REQUIRED}"), term.clone());
    let objects = [node("b"), apart("web1", "a"), apart("web2", "b")];
    assert_eq!(verdicts(&like_a("a"), &objects), (true, Ok(())));
    assert!(matches!(verdicts(&like_a("b"), &objects), (true, Err(why)) if why.contains("anti-affinity")));
}

#[test]
fn a_pending_pod_that_would_take_the_new_node_rules_it_out() {
    let with = |cpu| verdicts(&like_a("a"), &[pod("web", "a").cpu("2"), refused("job").cpu(cpu)]).1;
    assert_eq!(with("3"), Err("pod default/job is pending, and would take the new node first".to_owned()));
    assert_eq!(with("5"), Ok(()));
}

#[test]
fn a_template_is_no_domain_until_its_node_comes() {
    let spread = |key| {
        let selector = json!({"matchLabels": {"app": "web"}});
        json!([{"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector, "nodeTaintsPolicy": "Honor"}])
    };
    for key in [ZONE, HOST] {
        let web = |name, node| pod(name, node).with("spec topologySpreadConstraints", spread(key));
        let real = snapshot(&[node("a"), node("b"), web("web1", "a"), web("web2", "b")]);
        let mut imagined = real.clone();
        // Its node would be an empty domain without room, which closes all others.
        let useless = NodeTemplate { resources: vec![("pods".into(), 0)], ..like_a("c") }.add_to(&mut imagined, &real);
        let mut simulation = Simulation::new(&imagined, &[]);
        assert_eq!(simulation.without(&["a"]), Ok(()));
        assert!(simulation.replacing(&["a"], Some(&useless)).is_err());
    }
}
