//! Moves that do not go as planned.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use vacate_core::{Lifecycle, Stored, TimeExt, planner::Check, policy::Directive};

use super::{Edit, draining, spec, start};
use crate::cluster::Cluster;

impl Cluster {
    /// Lets hours pass, and returns all that was admitted meanwhile.
    fn admitted_within(&mut self, hours: u64) -> Vec<String> {
        let mut admitted: Vec<_> = (0..hours * 12).flat_map(|_| self.wait(5)).collect();
        admitted.dedup();
        admitted
    }
}

#[test]
fn a_shortage_counts_for_half_an_hour_and_failed_moves_for_ever_longer() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.b().desired = 1;
    cluster.moving(0);
    cluster.b().desired = 0;
    for minutes in [30, 60, 240, 960] {
        assert_eq!(cluster.moving(minutes - 1), None);
        assert!(cluster.moving(1).is_some(), "after {minutes} minutes");
        cluster.refuse();
        assert_eq!(cluster.moving(0), None);
    }
    cluster.bench.policies[0].generation += 1;
    assert!(cluster.moving(3).is_some());
}

#[test]
fn the_new_node_goes_and_not_the_old_if_the_move_no_longer_holds() {
    let edits: [(&str, Edit<Cluster>, &str); 4] = [
        ("medium", |_| {}, "not a tenth cheaper"),
        ("small", |it| it.set_pods("a0", 5, 0), "may find no node"),
        ("small", |it| it.bench.member("a0").protected = true, "protected from scale-in"),
        ("small", |it| it.bench.edit(json!({})), "no longer asks"),
    ];
    for (kind, edit, why) in edits {
        let mut cluster = start(&[3], "small", |_| {});
        cluster.moving(0);
        cluster.boot("new", kind);
        edit(&mut cluster);
        assert!(!cluster.wait(0).contains(&"a0 Underutilized".to_owned()));
        cluster.wait(1);
        assert_eq!(cluster.wait(0), ["new Empty"], "{why}");
        assert!(cluster.failure().contains(why), "{}", cluster.failure());
        cluster.terminate("new");
        assert_eq!((cluster.moving(5), cluster.saved()), (None, vec![]));
    }
}

#[test]
fn a_move_that_the_budget_holds_up_is_given_up_in_time() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.moving(0);
    cluster
        .bench
        .edit(json!({"budgets": [{"nodes": 0, "reasons": ["Underutilized"]}], "scaleDown": spec()["scaleDown"]}));
    cluster.boot("new", "small");
    assert!(cluster.wait(0).is_empty() && cluster.wait(9).is_empty());
    assert_eq!(cluster.bench.progress(), "Moving: replacing a0 with a node of group b, and waiting for the budget");
    cluster.wait(1);
    assert_eq!(cluster.wait(0), ["new Empty"]);
}

#[test]
fn a_drain_stops_when_the_new_node_is_lost_and_a_stalled_one_keeps_it() {
    for is_lost in [true, false] {
        let mut cluster = draining();
        cluster.set_pods("new", 1, 0);
        cluster.wait(0);
        if is_lost {
            cluster.bench.member("new").lifecycle = Lifecycle::Terminating;
        } else {
            cluster.bench.now = cluster.bench.now.plus(Duration::from_mins(10));
        }
        let why = if is_lost { "take its place is not available" } else { "has stalled" };
        assert!(cluster.called_off()[0].contains(why));
        assert!(cluster.wait(1).is_empty() && cluster.passed_over().contains("a move into it has failed"));
    }
}

#[test]
fn no_other_policy_moves_or_removes_meanwhile() {
    let mut cluster = start(&[10], "other", |_| {});
    cluster.moving(0);
    cluster.bench.add_group("z", 1);
    cluster.bench.groups[2].has_scaling_policy = Some(false);
    cluster.set_room("z0", 0);
    cluster.bench.add_policy("second", json!({"groups": {"names": ["z"]}, "scaleDown": {"after": "0s"}}));
    cluster.wait(14);
    assert!(cluster.bench.retiring().is_empty());
    // A launch that is late holds nobody up.
    cluster.wait(1);
    assert_eq!(cluster.bench.retiring(), ["z0"]);
}

#[test]
fn a_new_node_that_breaks_once_ready_is_removed() {
    let mut cluster =
        start(&[3, 10], "small", |spec| (spec["scaleDown"]["settleTime"], spec["budgets"]) = (json!("15s"), json!([])));
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.wait(0);
    cluster.bench.fail("new");
    assert!(cluster.wait(14).is_empty() && cluster.failure().contains("waited too long"));
    assert_eq!(cluster.wait(1), ["new FailedLaunch"]);
}

#[test]
fn a_new_instance_that_is_not_the_policys_to_remove_is_stranded_and_gets_no_second() {
    let edits: [Edit<Cluster>; 3] = [
        |it| Arc::make_mut(it.bench.member("new").facts.as_mut().unwrap()).managed = false,
        |it| {
            let member = it.bench.member("new");
            (Arc::make_mut(member.facts.as_mut().unwrap()).managed, member.node) = (false, None);
        },
        |it| it.bench.member("new").protected = true,
    ];
    for (at, edit) in edits.into_iter().enumerate() {
        let mut cluster = start(&[3], "small", |_| {});
        cluster.moving(0);
        cluster.boot("new", "small");
        cluster.set_room("new", 2);
        edit(&mut cluster);
        assert!(cluster.admitted_within(24).is_empty());
        assert!(cluster.bench.holds("Stranded") && cluster.moving(0).is_none(), "edit {at}");
    }
}

#[test]
fn a_move_whose_instance_is_lost_is_given_up_and_one_that_comes_later_is_removed() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.bench.member("new").lifecycle = Lifecycle::Pending;
    cluster.wait(0);
    // Its group finds no other for a day.
    cluster.terminate("new");
    cluster.b().desired = 1;
    assert!(cluster.moving(14).is_some() && cluster.moving(1).is_none());
    assert!(cluster.admitted_within(24).is_empty());

    cluster.launch("next", "small", "b");
    assert_eq!(cluster.wait(0), ["next Empty"]);
    cluster.terminate("next");
    cluster.wait(0);
    assert_eq!(cluster.saved(), [0.0; 0], "the cluster is as it was");
}

#[test]
fn the_instance_that_follows_a_reclaimed_one_takes_over_its_move() {
    let mut cluster = start(&[3], "small", |spec| spec["scaleDown"]["settleTime"] = json!("15s"));
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.wait(0);
    cluster.terminate("new");
    cluster.b().desired = 1;
    cluster.wait(0);
    cluster.launch("next", "small", "b");
    assert!(cluster.wait(1).is_empty());
    assert_eq!(cluster.wait(1), ["a0 Underutilized"]);
}

#[test]
fn an_unsuitable_node_that_other_pods_have_come_to_need_is_an_ordinary_one_after_an_hour() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.set_pods("a0", 10, 0);
    cluster.set_pods("new", 2, 0);
    assert!(cluster.admitted_within(2).is_empty() && cluster.bench.status().launches.is_empty());
}

#[test]
fn a_move_that_is_called_off_and_cleared_away_saves_nothing() {
    let mut cluster = draining();
    cluster.bench.now = cluster.bench.now.plus(Duration::from_mins(10));
    assert!(cluster.called_off()[0].contains("has stalled"));
    cluster.bench.node("a0").stored = Stored::Nothing;
    assert_eq!(cluster.wait(1), ["new Empty"]);
    cluster.terminate("new");
    cluster.wait(0);
    assert_eq!(cluster.saved(), [0.0; 0], "the cluster is as it was");
}

#[test]
fn a_group_is_not_blamed_for_the_loss_of_an_old_node() {
    let mut cluster = start(&[3, 10], "small", |_| {});
    cluster.moving(0);
    cluster.boot("new", "small");
    cluster.bench.member("a0").lifecycle = Lifecycle::Terminating;
    cluster.wait(0);
    assert!(cluster.failure().contains("going for another reason"));
    assert_eq!(cluster.bench.status().groups[1].passed_over_until, None);
}

#[test]
fn a_paused_move_is_undone_when_resumed() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.moving(0);
    let mut paused = spec();
    paused["mode"] = json!("Paused");
    cluster.bench.edit(paused);
    cluster.boot("new", "small");
    assert!(cluster.admitted_within(2).is_empty());
    cluster.bench.edit(spec());
    assert_eq!(cluster.wait(0), ["new Empty"]);
    cluster.terminate("new");
    cluster.wait(0);
    assert_eq!(cluster.saved(), [0.0; 0], "the cluster is as it was");
}

#[test]
fn once_one_node_drains_the_others_of_its_move_wait_out_an_obstacle() {
    for (first, is_called_off) in [("Settling", true), ("Draining", false)] {
        let mut cluster = start(&[9, 9], "large", |_| {});
        cluster.moving(0);
        cluster.boot("new", "large");
        assert_eq!(cluster.wait(0).len(), 2);
        for (node, phase) in [("a0", first), ("a1", "Settling")] {
            let removal = json!({"kind": "retirement", "policy": "first", "reason": "Underutilized", "phase": phase});
            cluster.bench.record(node, "scheduled", removal);
        }
        let check =
            Check { time: cluster.bench.now, obstacle: Some("budget web allows no disruption".into()), failed: false };
        let second = cluster.bench.id("a1");
        cluster.bench.occupancy.rechecks.insert(second.clone(), check);
        let plan = cluster.bench.pass();
        assert_eq!(!plan.called_off.is_empty(), is_called_off);
        assert!(!matches!(plan.directives.get(&second), Some(Directive::Proceed(spec)) if spec.confirmed));
    }
}
