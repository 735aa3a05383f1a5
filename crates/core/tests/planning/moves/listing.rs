//! The moves that a status lists.

use serde_json::json;

use super::start;
use crate::cluster::Cluster;

#[test]
fn the_open_savings_count_only_removals_that_can_all_be_made() {
    let mut cluster = start(&[4, 4, 4, 4], "medium", |spec| {
        (spec["mode"], spec["budgets"]) = (json!("Observe"), json!([{"nodes": 1}]));
    });
    cluster.wait(0);
    let status = cluster.bench.status();
    assert_eq!(json!(status.cost), json!({"hourly": 4.0, "unpricedNodes": 0, "openSavings": 2.0}));
    assert_eq!((status.moves.len(), status.would_disrupt.len()), (2, 1));
}

#[test]
fn observing_lists_the_removals_that_are_due() {
    let mut cluster = start(&[10, 0], "medium", |spec| {
        (spec["mode"], spec["scaleDown"]) = (json!("Observe"), json!({"when": "Empty", "after": "10m"}));
    });
    let listed = |it: &Cluster| json!([it.bench.status().cost, it.bench.status().moves]);
    cluster.wait(0);
    let before = listed(&cluster);
    assert_eq!(before[0]["openSavings"], 1.0);
    cluster.wait(10);
    assert_eq!(listed(&cluster), before, "{}", cluster.bench.progress());
}

#[test]
fn observing_lists_the_node_that_would_go() {
    let mut cluster = start(&[2, 7], "medium", |spec| spec["mode"] = json!("Observe"));
    cluster.wait(0);
    let status = cluster.bench.status();
    assert_eq!(json!(status.moves)[0]["nodes"][0], json!(status.would_disrupt)[0]["node"], "{}", json!(status.moves));
}

#[test]
fn an_idle_status_stays_as_it_is() {
    let mut cluster = start(&[10, 3, 2], "small", |spec| spec["mode"] = json!("Observe"));
    cluster.wait(1);
    let before = cluster.bench.status().clone();
    cluster.wait(90);
    assert_eq!(json!(cluster.bench.status()), json!(before));
}
