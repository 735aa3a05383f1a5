//! What a failed move leaves behind, and what holds moves up.

use std::time::Duration;

use serde_json::json;
use vacate_core::{Lifecycle, Stored, TimeExt};

use super::{draining, spec, start};
use crate::cluster::Cluster;

/// A move of `a0` whose node `new` is Ready, and turns out to have room for two pods only.
fn unsuitable(edit: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.set_room("new", 2);
    edit(&mut cluster);
    cluster.wait(0);
    cluster.wait(1);
    assert_ne!(cluster.failure(), "");
    cluster
}

#[test]
fn a_protected_node_of_a_failed_move_outlives_a_moment_of_not_being_ready() {
    let mut cluster = unsuitable(|it| it.bench.member("new").protected = true);
    cluster.set_pods("a0", 10, 0);
    cluster.set_pods("new", 2, 0);
    assert!(cluster.wait(7 * 24 * 60).is_empty());
    cluster.bench.fail("new");
    assert_eq!(cluster.wait(0), [""; 0]);
}

#[test]
fn a_needed_node_of_a_failed_move_outlives_a_moment_of_not_being_ready() {
    let mut cluster = unsuitable(|it| {
        it.set_pods("a0", 10, 0);
        it.set_pods("new", 2, 0);
    });
    assert!(cluster.wait(30).is_empty());
    cluster.bench.fail("new");
    assert_eq!(cluster.wait(0), [""; 0]);
}

#[test]
fn an_instance_that_is_lost_before_its_removal_lowers_the_capacity_is_followed() {
    let mut cluster = unsuitable(|it| it.bench.edit(json!({"groups": spec()["groups"]})));
    assert_eq!(cluster.wait(0), ["new Empty"]);
    cluster.terminate("new");
    cluster.b().desired = 1;
    cluster.wait(0);
    cluster.launch("next", "small", "b");
    cluster.wait(60);
    assert_eq!(cluster.wait(1), ["next Empty"]);
}

#[test]
fn an_instance_that_another_scaler_asked_for_is_no_successor() {
    let mut cluster = start(&[3], "small", |spec| spec["scaleDown"]["after"] = json!("10h"));
    cluster.moving(0);
    cluster.moving(600).unwrap();
    cluster.boot("new", "small");
    cluster.bench.fail("new");
    cluster.wait(0);
    assert_eq!(cluster.wait(15), ["new FailedLaunch"]);
    let removal = json!({"kind": "retirement", "policy": "first", "reason": "FailedLaunch", "phase": "Terminating"});
    cluster.bench.record("new", "settled", removal);
    cluster.wait(0);
    cluster.terminate("new");
    cluster.launch("theirs", "small", "b").desired += 1;
    assert_eq!(cluster.wait(1), [""; 0]);
}

#[test]
fn a_node_of_a_failed_move_that_its_groups_minimum_keeps_is_an_ordinary_one_in_the_end() {
    let mut cluster = unsuitable(|it| it.b().min = 1);
    assert!(cluster.wait(30 * 24 * 60).is_empty());
    assert!(cluster.bench.holds("Stranded") || cluster.passed_over().is_empty(), "{}", cluster.passed_over());
}

#[test]
fn a_move_that_the_budget_left_has_no_room_for_holds_up_no_removal() {
    for replaces in [false, true] {
        let mut cluster = start(&[2, 2, 0], "small", |spec| {
            (spec["budgets"], spec["scaleDown"]["replaceWithCheaper"]) = (json!([{"nodes": 2}]), json!(replaces));
        });
        cluster.bench.fail("a2");
        cluster.set_room("a2", 0);
        cluster.wait(0);
        let admitted = cluster.wait(replaces.into());
        let is_busy = !admitted.is_empty() || cluster.moving(24 * 60).is_some() || !cluster.wait(0).is_empty();
        assert!(is_busy, "replaces: {replaces}, {}", cluster.bench.progress());
    }
}

#[test]
fn undoing_a_stalled_move_an_hour_later_saves_nothing() {
    let mut cluster = draining();
    cluster.set_pods("a0", 2, 0);
    cluster.set_pods("new", 1, 0);
    cluster.bench.now = cluster.bench.now.plus(Duration::from_mins(10));
    assert!(cluster.called_off()[0].contains("has stalled"));
    cluster.bench.node("a0").stored = Stored::Nothing;
    cluster.bench.member("a0").protected = true;
    assert!(cluster.wait(1).is_empty());
    assert_eq!(cluster.wait(60), ["new Underutilized"]);
    cluster.drain("new", "a0");
    cluster.wait(0);
    assert_eq!(cluster.saved(), [0.0; 0], "the cluster is as it was");
}

#[test]
fn the_instance_that_follows_one_lost_during_the_drain_is_removed_if_it_never_comes_up() {
    let mut cluster = draining();
    cluster.bench.member("new").lifecycle = Lifecycle::Terminating;
    cluster.set_room("new", 0);
    assert!(cluster.called_off()[0].contains("not available"));
    cluster.bench.node("a0").stored = Stored::Nothing;
    cluster.wait(0);
    cluster.bench.member("new").lifecycle = Lifecycle::Out;
    cluster.launch("next", "small", "b");
    cluster.bench.fail("next");
    cluster.set_room("next", 0);
    cluster.wait(0);
    assert_eq!(cluster.wait(30), ["next FailedLaunch"]);
}
