//! Which nodes scale-down takes, and in what order.

use std::time::Duration;

use serde_json::{Value, json};
use vacate_core::{Lifecycle, TimeExt};
use vacate_scheduling::Snapshot;

use crate::cluster::Cluster;

fn shrinking(budget: usize) -> Value {
    json!({"budgets": [{"nodes": budget}], "scaleDown": {"when": "Underutilized", "after": "0s"}})
}

#[test]
fn a_node_qualifies_only_after_staying_spare() {
    let mut cluster = Cluster::new(&[0, 1], json!({"scaleDown": {}}));
    assert!(cluster.wait(0).is_empty() && cluster.wait(9).is_empty());
    assert_eq!(cluster.bench.progress(), "Qualifying: a0 can go from 2030-01-15T10:10:00Z");

    cluster.set_pods("a0", 1, 0);
    assert!(cluster.wait(0).is_empty());
    cluster.set_pods("a0", 0, 0);
    assert!(cluster.wait(0).is_empty() && cluster.wait(9).is_empty());
    assert_eq!(cluster.wait(1), ["a0 Empty"]);
}

#[test]
fn empty_nodes_go_before_underused_ones_and_one_batch_at_a_time() {
    let mut cluster = Cluster::new(&[1, 0, 5, 0], shrinking(4));
    assert_eq!(cluster.wait(0), ["a1 Empty", "a3 Empty"]);
    cluster.terminate("a1");
    assert_eq!(cluster.wait(0), ["a3 Empty"]);
    cluster.terminate("a3");
    assert_eq!(cluster.wait(0), ["a0 Underutilized"]);
}

#[test]
fn drifted_nodes_go_after_empty_ones_and_before_underused_ones() {
    let mut spec = shrinking(1);
    spec["replacement"] = json!({"onDrift": true});
    let mut cluster = Cluster::new(&[5, 1, 0], spec);
    assert_eq!(cluster.wait(0), ["a2 Empty"]);
    cluster.terminate("a2");
    assert_eq!(cluster.wait(0), ["a0 Drifted"]);
}

#[test]
fn underused_nodes_stay_through_a_rolls_pause_however_much_else_waits() {
    let others: Vec<_> = (0..12).map(|at| format!("other-{at}")).collect();
    let mut spec = shrinking(1);
    spec["groups"] = json!({"names": others.iter().map(String::as_str).chain(["a"]).collect::<Vec<_>>()});
    spec["replacement"] = json!({"onDrift": true, "pause": "10m"});
    let mut cluster = Cluster::new(&[5, 1, 3], spec);
    // The scaling policies of these cannot be read, which is noted before all else.
    for name in &others {
        cluster.bench.add_group(name, 0);
    }
    assert_eq!(cluster.wait(0), ["a0 Drifted"]);
    cluster.bench.replace("a0", "new");
    assert_eq!(cluster.wait(1), [""; 0]);
    assert_eq!(cluster.wait(10), ["a1 Drifted"]);
}

#[test]
fn the_cheapest_go_together_as_far_as_they_fit_and_the_budget_allows() {
    for (pods, budget, expected) in [
        ([4, 2, 6, 1, 3], 5, &["a3", "a1", "a4"][..]),
        ([4, 2, 6, 1, 3], 2, &["a3", "a1"]),
        ([4, 2, 6, 1, 3], 0, &[]),
        ([8, 8, 7, 8, 8], 5, &["a2"]),
        ([9, 9, 8, 9, 9], 5, &[]),
    ] {
        let expected: Vec<_> = expected.iter().map(|node| format!("{node} Underutilized")).collect();
        assert_eq!(Cluster::new(&pods, shrinking(budget)).wait(0), expected, "{pods:?} with a budget of {budget}");
    }
}

#[test]
fn a_pod_of_high_priority_costs_more_than_several_others() {
    let mut cluster = Cluster::new(&[1, 3], shrinking(1));
    cluster.set_pods("a0", 1, 1_000_000_000);
    assert_eq!(cluster.wait(0), ["a1 Underutilized"]);
}

#[test]
fn a_budget_can_hold_back_underused_nodes_alone() {
    let mut spec = shrinking(3);
    spec["budgets"] = json!([{"nodes": 3}, {"nodes": 0, "reasons": ["Underutilized"]}]);
    let mut cluster = Cluster::new(&[1, 0, 5], spec);
    assert_eq!(cluster.wait(0), ["a1 Empty"]);
    cluster.terminate("a1");
    assert!(cluster.wait(0).is_empty());
    assert_eq!(cluster.bench.progress(), "Budget: the budget allows no more disruption");
}

#[test]
fn an_empty_node_stays_for_pending_pods() {
    let mut cluster = Cluster::new(&[10, 0, 0], shrinking(3));
    cluster.set_pods(Snapshot::PENDING, 1, 0);
    assert_eq!(cluster.wait(0), ["a1 Empty"]);
}

#[test]
fn a_group_that_scales_in_by_itself_gives_up_no_further_node() {
    let mut cluster = Cluster::new(&[5, 0, 5], shrinking(3));
    assert_eq!(cluster.wait(0), ["a1 Empty"]);
    cluster.bench.groups[0].desired -= 1;
    assert_eq!(cluster.called_off(), ["the removal of a1 is called off: its group is scaling in by itself"]);
    assert!(cluster.wait(1).is_empty());
    assert_eq!(cluster.bench.progress(), "AwaitingRemovals: group a is scaling in");
}

#[test]
fn a_removal_is_called_off_when_the_one_that_balanced_it_is() {
    let mut cluster = Cluster::new(&[10, 10, 0, 0, 10], shrinking(3));
    for (node, zone) in [("a0", "x"), ("a1", "x"), ("a2", "x"), ("a3", "y"), ("a4", "y")] {
        cluster.bench.member(node).zone = zone.into();
    }
    assert_eq!(cluster.wait(0), ["a2 Empty", "a3 Empty"]);
    cluster.bench.member("a2").protected = true;
    assert_eq!(cluster.called_off(), ["the removal of a2 is called off: its instance is protected from scale-in"]);
    assert_eq!(cluster.called_off(), ["the removal of a3 is called off: its group has more instances in another zone"]);
}

#[test]
fn a_removal_that_makes_no_progress_is_called_off() {
    let mut cluster = Cluster::new(&[10, 0], shrinking(1));
    assert_eq!(cluster.wait(0), ["a1 Empty"]);
    cluster.bench.now = cluster.bench.now.plus(Duration::from_mins(10));
    assert_eq!(cluster.called_off(), ["the removal of a1 is called off: it has made no progress"]);
}

#[test]
fn a_removal_ends_when_the_policy_no_longer_asks_for_it() {
    let (mut only_empty, mut narrowed) = (shrinking(1), shrinking(1));
    only_empty["scaleDown"]["when"] = json!("Empty");
    narrowed["nodeSelector"] = json!({"matchLabels": {"pool": "other"}});
    for spec in [only_empty, narrowed] {
        let mut cluster = Cluster::new(&[1, 5], shrinking(1));
        assert_eq!(cluster.wait(0), ["a0 Underutilized"]);
        cluster.bench.edit(spec);
        assert!(cluster.wait(0).is_empty());
    }
}

#[test]
fn a_forged_record_earns_no_decrement() {
    for lifecycle in [Lifecycle::InService, Lifecycle::Pending, Lifecycle::Standby] {
        let mut cluster = Cluster::new(&[10, 10], shrinking(2));
        let removal = json!({"kind": "retirement", "policy": "first", "reason": "Empty", "phase": "Terminating", "launchFirst": true});
        cluster.bench.record("a0", "scheduled", removal);
        cluster.bench.member("a0").lifecycle = lifecycle;
        assert!(cluster.bench.pass().directives.is_empty(), "{lifecycle:?}");
    }
}
