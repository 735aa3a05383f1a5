//! Which moves are made, and when.

use std::sync::Arc;

use serde_json::json;
use vacate_core::Group;

use super::{Edit, spec, start};
use crate::cluster::Cluster;

#[test]
fn a_move_is_listed_at_once_and_made_after_its_time() {
    let mut cluster = start(&[10, 3], "small", |spec| spec["scaleDown"]["after"] = json!("10m"));
    cluster.bench.member("a0").protected = true;
    assert_eq!((cluster.moving(0), cluster.moving(9)), (None, None));
    assert_eq!(cluster.bench.progress(), "Qualifying: a1 can be replaced from 2030-01-15T10:10:00Z");
    let pods = ["default/a1-0", "default/a1-1", "default/a1-2"];
    let listed =
        json!([{"nodes": ["a1"], "group": "b", "zone": "x", "monthlySaving": 511.0, "restarts": 3, "pods": pods}]);
    assert_eq!(json!(cluster.bench.status().moves), listed);

    cluster.set_pods("a1", 5, 0);
    assert_eq!(cluster.moving(0), None);
    cluster.set_pods("a1", 3, 0);
    assert_eq!((cluster.moving(0), cluster.moving(9)), (None, None));
    assert_eq!(cluster.moving(1).unwrap(), "a1 to b in x");
    assert!(cluster.wait(5).is_empty() && cluster.bench.status().moves.is_empty());

    cluster.boot("new", "small");
    assert_eq!(cluster.wait(0), ["a1 Underutilized"]);
    cluster.drain("a1", "new");
    assert_eq!((cluster.moving(0), cluster.saved()), (None, vec![0.7]));
}

#[test]
fn a_tenth_must_be_saved_and_under_balanced_more() {
    for (when, price, is_made) in [
        ("Underutilized", 0.9, true),
        ("Underutilized", 0.900_001, false),
        ("Balanced", 0.5, true),
        ("Balanced", 0.51, false),
    ] {
        let mut cluster = start(&[10, 10], "other", |spec| {
            (spec["scaleDown"]["when"], spec["prices"]) = (json!(when), json!({"other": price}));
        });
        assert_eq!(cluster.moving(0).is_some(), is_made, "{when} at {price}");
        assert_eq!(cluster.kept("a0").contains("it scores 0.49"), when == "Balanced" && !is_made);
    }
}

#[test]
fn several_nodes_go_together_if_the_budget_allows_that() {
    let with_budget = |nodes| start(&[9, 9, 9], "large", |spec| spec["budgets"] = json!([{"nodes": nodes}]));
    assert_eq!((with_budget(1).moving(0), with_budget(2).moving(0).unwrap()), (None, "a0 a1 to b in x".to_owned()));
    let mut cluster = with_budget(3);
    assert_eq!(cluster.moving(0).unwrap(), "a0 a1 a2 to b in x");
    cluster.boot("new", "large");
    for (old, left) in [("a0", 3), ("a1", 2), ("a2", 1)] {
        assert_eq!((cluster.wait(1).len(), cluster.saved()), (left, vec![]));
        cluster.drain(old, "new");
    }
    assert_eq!((cluster.moving(0), cluster.saved()), (None, vec![1.7]));
}

#[test]
fn a_spare_node_is_removed_unless_its_pods_would_then_move_again() {
    assert_eq!(start(&[2, 7], "small", |_| {}).wait(0), ["a0 Underutilized"]);
    assert_eq!(start(&[2, 2], "small", |_| {}).moving(0).unwrap(), "a0 a1 to b in x");
}

#[test]
fn a_new_node_keeps_its_pods_for_an_hour_and_goes_if_it_has_none() {
    for (pods, expected) in [(1, &[][..]), (0, &["new Empty"])] {
        let mut cluster = start(&[10, 8], "other", |spec| spec["prices"] = json!({"other": 0.5}));
        cluster.bench.member("a0").protected = true;
        cluster.add_group("c", "small", "x");
        cluster.moving(0);
        cluster.boot("new", "other");
        cluster.wait(0);
        cluster.drain("a1", "new");
        cluster.wait(0);
        cluster.set_pods("new", 3, 0);
        assert_eq!(cluster.moving(30), None);
        assert!(cluster.kept("new").contains("first hour"));

        cluster.set_pods("a0", 5, 0);
        cluster.set_pods("new", pods, 0);
        assert_eq!(cluster.wait(29), expected);
        assert_eq!(cluster.wait(1).len(), 1);
    }
}

#[test]
fn spot_replaces_on_demand_and_never_spot() {
    for (lifecycle, is_made) in [("on-demand", true), ("spot", false), ("capacity-block", false)] {
        let mut cluster = start(&[3], "small", |_| {});
        cluster.b().spot = Some(true);
        Arc::make_mut(cluster.bench.member("a0").facts.as_mut().unwrap()).lifecycle = lifecycle.into();
        assert_eq!(cluster.moving(0).is_some(), is_made, "{lifecycle}");
    }
}

#[test]
fn a_node_stays_in_its_zone_though_another_is_cheaper() {
    let mut cluster = start(&[3], "other", |_| {});
    cluster.add_group("c", "small", "y");
    assert_eq!(cluster.moving(0).unwrap(), "a0 to b in x");
}

#[test]
fn a_group_that_cannot_take_a_node_says_why() {
    let edits: [(Edit<Group>, &str); 8] = [
        (|group| group.max = 0, "maximum size"),
        (|group| group.warm_pool = true, "warm pool"),
        (|group| group.protects_new_instances = true, "protects new instances"),
        (|group| group.has_scaling_policy = Some(true), "scaling policy"),
        (
            |group| drop(group.tags.insert("k8s.io/cluster-autoscaler/enabled".into(), "true".into())),
            "cluster-autoscaler",
        ),
        (|group| group.overrides[0].instance_type = None, "attributes"),
        (|group| group.overrides[0].instance_type = Some("unheard".into()), "the size of unheard is not known"),
        (|group| group.desired = 1, "short of capacity"),
    ];
    for (edit, why) in edits {
        let mut cluster = start(&[3], "small", |_| {});
        edit(cluster.b());
        assert_eq!(cluster.moving(0), None, "{why}");
        assert!(cluster.passed_over().contains(why), "{}", cluster.passed_over());
    }
}

#[test]
fn tags_describe_an_empty_group_and_do_not_give_it_away() {
    for (tag, value, is_made) in
        [("label/pool", "x", true), ("taint/gpu", "true:NoSchedule", false), ("resources/pods", "2", false)]
    {
        let mut cluster = start(&[3], "small", |_| {});
        cluster.b().tags.insert(format!("k8s.io/cluster-autoscaler/node-template/{tag}"), value.into());
        assert_eq!((cluster.moving(0).is_some(), cluster.passed_over()), (is_made, ""), "{tag}");
    }
}

#[test]
fn no_move_begins_that_the_old_group_or_the_policy_would_not_let_end() {
    let edits: [Edit<Cluster>; 5] = [
        |it| it.bench.groups[0].min = 1,
        |it| it.bench.member("a0").protected = true,
        |it| it.bench.stale = Some("the groups cannot be read"),
        |it| it.bench.limits.dry_run = true,
        |it| it.bench.edit(json!({"budgets": [{"nodes": 0}], "scaleDown": spec()["scaleDown"]})),
    ];
    for (at, edit) in edits.into_iter().enumerate() {
        let mut cluster = start(&[3], "small", |_| {});
        edit(&mut cluster);
        assert_eq!(cluster.moving(0), None, "edit {at}");
    }
}

#[test]
fn a_node_that_its_groups_minimum_keeps_says_so() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.bench.groups[0].min = 1;
    assert_eq!(cluster.moving(0), None);
    assert!(cluster.kept("a0").contains("minimum"), "{}", cluster.kept("a0"));
}

#[test]
fn no_drain_of_a_move_begins_beside_a_roll() {
    let mut cluster = start(&[3], "small", |_| {});
    cluster.bench.member("a0").launch = Some(crate::bench::template(2));
    cluster.moving(0).unwrap();
    cluster.bench.add_group("c", 1);
    let mut rolling = spec();
    rolling["replacement"] = json!({"onDrift": true});
    cluster.bench.edit(rolling);
    assert_eq!(cluster.wait(0), ["c0 Drifted"]);
    cluster.boot("new", "small");
    assert_eq!(cluster.wait(0), ["c0 Drifted"]);
}

#[test]
fn a_move_that_load_has_overtaken_still_ends_with_the_right_savings() {
    // While the new node boots, a neighbour empties, and the old node could simply go.
    let mut cluster = start(&[3, 10], "small", |_| {});
    cluster.moving(0);
    cluster.set_pods("a1", 2, 0);
    cluster.boot("new", "small");
    assert_eq!(cluster.wait(0), ["a0 Underutilized"]);
    cluster.drain("a0", "a1");
    assert_eq!(cluster.wait(0), ["new Empty"]);
    cluster.terminate("new");
    cluster.wait(0);
    assert_eq!(cluster.saved(), [0.7, 0.3]);
}

#[test]
fn a_node_that_has_taken_a_removals_pods_is_not_replaced_for_an_hour() {
    let mut cluster = start(&[5, 2], "other", |spec| spec["prices"] = json!({"other": 0.5}));
    cluster.set_room("a1", 4);
    assert_eq!(cluster.wait(0), ["a1 Underutilized"]);
    cluster.drain("a1", "a0");
    assert_eq!((cluster.moving(0), cluster.moving(59)), (None, None));
    assert_eq!(cluster.moving(1).unwrap(), "a0 to b in x");
}

#[test]
fn pods_that_the_new_node_cannot_hold_may_go_to_the_others() {
    for (free, is_made) in [(2, true), (1, false)] {
        let mut cluster = start(&[6, 10 - free], "small", |_| {});
        assert_eq!(cluster.moving(0), is_made.then(|| "a0 to b in x".to_owned()), "with room for {free}");
    }
}

#[test]
fn balanced_leaves_moved_pods_alone_for_an_hour_and_underutilized_does_not() {
    for (when, minutes) in [("Balanced", 60), ("Underutilized", 0)] {
        let mut cluster = start(&[1, 2, 5], "medium", |spec| {
            (spec["budgets"], spec["scaleDown"]) = (json!([{"nodes": 1}]), json!({"when": when, "after": "0s"}));
        });
        cluster.bench.member("a2").protected = true;
        assert_eq!(cluster.wait(0), ["a0 Underutilized"]);
        cluster.drain("a0", "a1");
        let first = (0..=60).find(|minute| !cluster.wait((*minute > 0).into()).is_empty());
        assert_eq!(first, Some(minutes), "{when}");
    }
}
