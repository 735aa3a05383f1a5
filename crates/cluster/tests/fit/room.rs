//! Requests, and the pods that compete for room.

use serde_json::json;
use vacate_scheduling::Simulation;

use crate::{Object, container, fits, node, pod, snapshot, stays};

const NO_ROOM: &str = "has room for it";
const SPOILED: &str = "could take every place";

fn half_full() -> Object {
    pod("old", "b").cpu("2")
}

#[test]
fn requests_must_fit_to_the_last_unit() {
    fits(&[half_full(), pod("web", "a").cpu("2000m")]);
    stays("pod default/web may find no node", &[half_full(), pod("web", "a").cpu("2001m")]);
    stays(NO_ROOM, &[pod("web", "a").requests(json!({"memory": "8193Mi"}))]);
    // Nodes can be overcommitted, which matters only to pods that ask for the resource.
    fits(&[pod("old", "b").cpu("5"), pod("web", "a")]);
}

#[test]
fn extended_resources_and_pod_counts_are_room_too() {
    let gpu = pod("web", "a").requests(json!({"nvidia.com/gpu": "1"}));
    stays(NO_ROOM, std::slice::from_ref(&gpu));
    fits(&[gpu, node("b").with("status allocatable nvidia.com/gpu", "1")]);
    let small = node("b").with("status allocatable pods", "2");
    fits(&[small.clone(), pod("web1", "a"), pod("web2", "a")]);
    stays(SPOILED, &[small, pod("old", "b"), pod("web1", "a"), pod("web2", "a")]);
}

#[test]
fn init_containers_run_beside_earlier_sidecars_only() {
    let init = container(json!({"cpu": "2"}));
    let sidecar = Object(container(json!({"cpu": "1"}))).with("restartPolicy", "Always").0;
    let web = |cpu, order| pod("web", "a").cpu(cpu).with("spec initContainers", order);
    fits(&[half_full(), web("1", json!([init, sidecar]))]);
    stays(NO_ROOM, &[half_full(), web("1", json!([sidecar, init]))]);
    stays(NO_ROOM, &[half_full(), web("1500m", json!([sidecar]))]);
}

#[test]
fn overhead_pod_requests_and_resizes_count() {
    let web = pod("web", "a").cpu("2");
    stays(NO_ROOM, &[half_full(), web.clone().with("spec overhead cpu", "1m")]);
    stays(NO_ROOM, &[half_full(), web.clone().with("spec resources requests cpu", "3")]);
    stays(NO_ROOM, &[half_full().with("status containerStatuses", json!([container(json!({"cpu": "3"}))])), web]);
}

#[test]
fn finished_pods_take_no_room_but_terminating_ones_do() {
    let web = pod("web", "a").cpu("3");
    fits(&[web.clone(), half_full().with("status phase", "Succeeded")]);
    stays(NO_ROOM, &[web, half_full().terminating()]);
}

#[test]
fn only_pods_that_come_back_need_room() {
    let big = pod("big", "a").cpu("3");
    fits(&[half_full(), big.clone().owner("DaemonSet")]);
    fits(&[half_full(), big.clone().terminating()]);
    stays(NO_ROOM, &[half_full(), big.terminating().owner("StatefulSet")]);
}

#[test]
fn a_packing_that_the_scheduler_could_miss_is_not_enough() {
    // The small pod could take the only gap that suits the large one.
    let gaps =
        |c| [half_full(), node("c"), pod("older", "c").cpu(c), pod("big", "a").cpu("2"), pod("web", "a").cpu("1")];
    stays(SPOILED, &gaps("3"));
    fits(&gaps("2"));
}

#[test]
fn equal_pods_fill_every_gap() {
    let mut objects = vec![node("c"), pod("old", "b").cpu("1500m"), pod("older", "c").cpu("2500m")];
    objects.extend(["web1", "web2", "web3"].map(|name| pod(name, "a").cpu("1")));
    fits(&objects);
    objects.push(pod("web4", "a").cpu("1"));
    stays(SPOILED, &objects);
}

#[test]
fn pending_pods_need_room_unless_they_fit_nowhere() {
    let web = pod("web", "a").cpu("3");
    stays(SPOILED, &[web.clone(), pod("new", "").cpu("2")]);
    fits(&[web.clone(), pod("new", "").cpu("5")]);
    stays("pod default/new", &[half_full(), pod("new", "").cpu("3")]);
    stays(SPOILED, &[web.clone(), pod("new", "").cpu("5").with("status nominatedNodeName", "b")]);
    // Once it is bound, it is no longer pending as well.
    fits(&[web, pod("new", "").cpu("1"), pod("new", "b").cpu("1")]);
}

#[test]
fn a_pending_pod_that_cannot_be_simulated_holds_everything_until_it_is_refused() {
    let odd = pod("new", "").with("spec resourceClaims", json!([{"name": "gpu"}]));
    stays("is waiting for a node", std::slice::from_ref(&odd));
    fits(&[odd.with("status conditions", json!([{"type": "PodScheduled", "status": "False"}]))]);
}

#[test]
fn leaving_nodes_need_room_and_offer_none() {
    let snapshot = snapshot(&[node("a"), node("b"), node("c"), pod("web1", "a").cpu("3"), pod("web2", "c").cpu("2")]);
    let mut simulation = Simulation::new(&snapshot, &[]);
    assert!(simulation.without(&["a", "c"]).is_err());
    assert_eq!(simulation.without(&["a"]), Ok(()), "a question leaves no trace");
    assert!(Simulation::new(&snapshot, &["c"]).without(&["a"]).is_err());
    assert!(Simulation::new(&snapshot, &["b"]).without(&["a"]).is_err());
    assert!(simulation.without(&["z"]).is_err());
}

#[test]
fn the_pods_of_a_deleted_node_need_room() {
    stays(SPOILED, &[pod("web", "a").cpu("3"), pod("lost", "gone").cpu("2")]);
}
