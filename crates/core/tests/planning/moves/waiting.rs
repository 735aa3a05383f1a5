//! Moves under a pause, and outside a window.

use serde_json::json;

use super::start;
use crate::windows::daily;

#[test]
fn a_move_begins_inside_a_window_and_ends_outside_it() {
    let mut cluster = start(&[3], "small", |spec| {
        spec["windows"] = json!([{"schedule": "0 12 * * *", "duration": "1m", "reasons": ["Underutilized"]}]);
    });
    assert_eq!(cluster.moving(0), None);
    assert!(cluster.bench.progress().starts_with("OutsideWindow: the next window for Underutilized opens at"));
    assert!(cluster.moving(120).is_some());
    cluster.wait(2);
    cluster.boot("new", "small");
    assert_eq!(cluster.wait(0), ["a0 Underutilized"]);
}

#[test]
fn the_node_of_a_failed_move_is_removed_outside_the_window() {
    let mut cluster = start(&[3], "small", |spec| spec["windows"] = json!([daily(10, &[])]));
    assert!(cluster.moving(59).is_some());
    cluster.wait(2);
    cluster.boot("new", "medium");
    cluster.wait(0);
    assert_eq!(cluster.wait(0), ["new Empty"]);
}

#[test]
fn a_paused_move_launches_nothing_and_does_not_fail() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.bench.pause("resumed");
    assert_eq!(cluster.moving(0), None);
    cluster.bench.resume();
    assert!(cluster.moving(0).is_some());
    assert_eq!(cluster.bench.pass().launches.len(), 1);

    cluster.bench.pause("resumed");
    assert!(cluster.bench.pass().launches.is_empty());
    cluster.boot("new", "small");
    assert!(cluster.wait(0).is_empty() && cluster.wait(600).is_empty());
    assert_eq!(cluster.bench.progress(), "Paused: paused until resumed; stopped: the move to a node of group b");

    cluster.bench.resume();
    assert_eq!(cluster.wait(0), ["a0 Underutilized"]);
    assert_eq!((cluster.failure(), cluster.bench.status().groups[1].failed_moves), ("", None));
}
