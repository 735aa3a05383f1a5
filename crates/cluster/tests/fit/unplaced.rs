//! Which pods of a leaving node have a place now.

use jiff::Timestamp;
use serde_json::json;
use vacate_scheduling::{Successors, UnplacedPod};

use super::{HOST, Object, REQUIRED, node, pod, snapshot};

/// With node `a` leaving, and node `b`, unless `objects` replace it.
fn unplaced(objects: &[Object]) -> Vec<String> {
    let snapshot = snapshot(&[&[node("a"), node("b")], objects].concat());
    UnplacedPod::find(&snapshot, &["a"]).iter().map(|pod| pod.name.replace("default/", "")).collect()
}

fn replicas(count: usize) -> Vec<Object> {
    (0..count).map(|at| pod(&format!("web{at}"), "a").cpu("1")).collect()
}

pub fn refused(name: &str) -> Object {
    pod(name, "").with("status conditions", json!([{"type": "PodScheduled", "status": "False"}]))
}

#[test]
fn room_for_some_releases_so_many() {
    for taken in 0..=4 {
        let objects = [replicas(4), vec![pod("resident", "b").cpu(&taken.to_string())]].concat();
        assert_eq!(unplaced(&objects).len(), taken);
    }
}

#[test]
fn the_highest_priority_gets_the_room_and_a_pod_that_is_too_large_holds_up_no_other() {
    let pods =
        [pod("low", "a").cpu("1"), pod("high", "a").cpu("1").with("spec priority", 5), pod("resident", "b").cpu("3")];
    assert_eq!(unplaced(&pods), ["low"]);
    assert_eq!(unplaced(&[pods[0].clone(), pods[1].clone().cpu("2"), pods[2].clone()]), ["high"]);
}

#[test]
fn a_placeholder_takes_no_room_and_needs_none() {
    let placeholder = |name, node| pod(name, node).cpu("4").with("spec priority", -1);
    let waiting = refused("spare3").cpu("4").with("spec priority", -1);
    assert_eq!(
        unplaced(&[replicas(4), vec![placeholder("spare1", "a"), placeholder("spare2", "b"), waiting]].concat()),
        [""; 0]
    );
}

#[test]
fn a_pending_pod_keeps_its_place_unless_it_has_none() {
    let resident = pod("resident", "b").cpu("3");
    assert_eq!(unplaced(&[&replicas(1)[..], &[resident.clone(), pod("early", "").cpu("1")]].concat()), ["web0"]);
    assert_eq!(unplaced(&[&replicas(1)[..], &[resident, refused("huge").cpu("2")]].concat()), ["huge"]);
}

#[test]
fn replicas_that_avoid_each_other_go_one_to_a_node() {
    let term = json!([{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let apart = |pod: Object| pod.with(&format!("spec affinity podAntiAffinity {REQUIRED}"), term.clone());
    assert_eq!(unplaced(&replicas(2).into_iter().map(apart).collect::<Vec<_>>()), ["web1"]);
}

#[test]
fn pods_that_nothing_replaces_or_nobody_can_place_are_left_out() {
    let objects = [
        pod("resident", "b").cpu("4"),
        pod("bare", "a").cpu("1").with("metadata ownerReferences", json!([])),
        pod("agent", "a").cpu("1").owner("DaemonSet"),
        pod("custom", "a").cpu("1").with("spec schedulerName", "other"),
        refused("gated").cpu("1").with("spec schedulingGates", json!([{"name": "quota"}])),
    ];
    assert_eq!(unplaced(&objects), [""; 0]);
}

/// How many pods lack a place after each step, at its second. Node `b` has room for one of the two on node `a`.
fn after_evicting(owner: &str, steps: &[(i64, &[Object])]) -> Vec<usize> {
    let (mut reader, mut successors) = (vacate_cluster::SnapshotReader::default(), Successors::default());
    let pods = [pod("resident", "b").cpu("3"), pod("early", "a").cpu("1").owner(owner), pod("late", "a").cpu("1")];
    let first = [&[node("a"), node("b")], &pods[..]].concat();
    let step = |&(second, objects): &(i64, &[Object])| {
        for object in objects {
            reader.read(&object.0.to_string()).unwrap();
        }
        let snapshot = successors.add_to(reader.snapshot(), &["a"], Timestamp::from_second(second).unwrap());
        UnplacedPod::find(&snapshot, &["a"]).len()
    };
    [(100, &first[..])].iter().chain(steps).map(step).collect()
}

#[test]
fn an_evicted_pod_keeps_its_place_until_its_successor_appears_or_is_given_up() {
    for owner in ["ReplicaSet", "StatefulSet"] {
        let early = |name, node| pod(name, node).cpu("1").owner(owner);
        let (stopping, gone) =
            ([early("early", "a").terminating()], [early("early", "a").with("status phase", "Failed")]);
        let elsewhere = [node("c").with("status allocatable cpu", "1"), early("early2", "c")];
        assert_eq!(
            after_evicting(owner, &[(101, &stopping), (102, &gone), (103, &elsewhere)]),
            [1, 1, 1, 0],
            "{owner}"
        );
        assert_eq!(after_evicting(owner, &[(101, &gone), (110, &[]), (111, &[])]), [1, 1, 1, 0], "{owner}");
    }
}

#[test]
fn replicas_that_go_elsewhere_in_a_scale_in_are_owed_no_successors() {
    let replica = |at: usize, node| pod(&format!("web{at}"), node).cpu("1");
    let (mut reader, mut successors) = (vacate_cluster::SnapshotReader::default(), Successors::default());
    let before = [node("a"), node("b"), replica(0, "a")].into_iter().chain((1..5).map(|at| replica(at, "b")));
    let after = (1..5).map(|at| replica(at, "b").with("status phase", "Failed"));
    for (objects, unplaced) in [(before.collect::<Vec<_>>(), 1), (after.collect(), 0)] {
        for object in objects {
            reader.read(&object.0.to_string()).unwrap();
        }
        let snapshot = successors.add_to(reader.snapshot(), &["a"], Timestamp::from_second(100).unwrap());
        assert_eq!(UnplacedPod::find(&snapshot, &["a"]).len(), unplaced);
    }
}
