//! Which nodes are replaced with a cheaper one, when, and what keeps that from churning.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use vacate_core::{
    CatalogEntry, CatalogKey, Failure, FailureKind, Group, InstanceType, Lifecycle, Price, TimeExt, TypeOverride,
};

use crate::cluster::Cluster;

/// Each with the pods that it holds, and its price. As spot, it costs half.
const TYPES: [(&str, u64, f64); 4] = [("small", 4, 0.3), ("medium", 10, 1.0), ("other", 10, 0.9), ("large", 30, 1.3)];
const ZONES: [&str; 2] = ["x", "y"];

fn spec() -> Value {
    let terms = json!({"when": "Underutilized", "replaceWithCheaper": true, "after": "0s", "settleTime": "0s"});
    json!({"groups": {"names": ["a", "b", "c"]}, "budgets": [{"nodes": 5}], "scaleDown": terms})
}

/// Group `a` has medium nodes with so many pods, and the empty group `b` launches this type.
fn start(pods: &[usize], kind: &str, edit: impl FnOnce(&mut Value)) -> Cluster {
    let mut spec = spec();
    edit(&mut spec);
    let mut cluster = Cluster::new(pods, spec);
    for member in &mut cluster.bench.groups[0].members {
        (member.instance_type, member.zone) = ("medium".into(), "x".into());
    }
    let entries = TYPES.into_iter().flat_map(|(name, pods, price)| {
        let size = InstanceType { network_interfaces: 1, addresses_per_interface: pods - 1, ..InstanceType::default() };
        let [price, half] = [price, price / 2.0].map(|it| Price::try_from(it).unwrap());
        [
            (CatalogKey::OnDemand(name.into()), CatalogEntry::OnDemand(price)),
            (CatalogKey::Spot(name.into()), CatalogEntry::Spot(ZONES.map(|zone| (zone.into(), half)).into())),
            (CatalogKey::InstanceType(name.into()), CatalogEntry::InstanceType(size)),
        ]
    });
    cluster.bench.catalog = entries.collect();
    cluster.add_group("b", kind, "x");
    cluster
}

impl Cluster {
    fn add_group(&mut self, name: &str, kind: &str, zone: &str) {
        self.bench.add_group(name, 0);
        let group = self.bench.groups.last_mut().unwrap();
        group.overrides = vec![TypeOverride { instance_type: Some(kind.into()), launch: None, has_image: false }];
        (group.max, group.zones, group.spot, group.has_scaling_policy) =
            (10, vec![zone.into()], Some(false), Some(false));
    }

    fn b(&mut self) -> &mut Group {
        &mut self.bench.groups[1]
    }

    /// Lets time pass, and returns the move that is under way.
    fn moving(&mut self, minutes: u64) -> Option<String> {
        self.wait(minutes);
        let launch =
            self.bench.status().launches.iter().find(|it| it.failure.is_none() && it.progress.ended.is_none())?;
        Some(format!("{} to {} in {}", launch.progress.nodes.join(" "), launch.request.group, launch.request.zone))
    }

    /// Answers the newest launch with a Ready node of this type.
    fn boot(&mut self, name: &str, kind: &str) {
        let (launch, mut member) =
            (self.bench.status().launches.last().unwrap().clone(), self.bench.new_member(name, 2));
        (member.instance_type, member.zone) = (kind.into(), launch.request.zone);
        self.bench.answers.insert(launch.token, Ok(member.instance.clone()));
        let group = self.bench.groups.iter_mut().find(|it| it.name == launch.request.group).unwrap();
        group.members.push(member);
        group.desired += 1;
        self.set_room(name, TYPES.iter().find(|it| it.0 == kind).unwrap().1);
    }

    fn refuse(&mut self) {
        let token = self.bench.status().launches.last().unwrap().token.clone();
        self.bench.answers.insert(token, Err(Failure::new(FailureKind::Rejected, "no capacity")));
    }

    fn drain(&mut self, old: &str, new: &str) {
        let count = |node| self.layout.pods.get(node).map_or(0, |pods| pods.len());
        self.set_pods(new, count(old) + count(new), 0);
        self.terminate(old);
    }

    fn kept(&self, node: &str) -> &str {
        self.bench.status().kept.iter().find(|it| it.node == node).map_or("", |it| &it.reason)
    }

    fn passed_over(&self) -> &str {
        self.bench.status().groups[1].passed_over.as_deref().unwrap_or_default()
    }

    fn failure(&self) -> &str {
        self.bench.status().launches.last().and_then(|it| it.failure.as_deref()).unwrap_or_default()
    }

    fn saved(&self) -> Vec<f64> {
        self.bench.savings.iter().map(|saving| saving.hourly.into()).collect()
    }
}

#[test]
fn a_move_is_listed_at_once_and_made_after_its_time() {
    let mut cluster = start(&[10, 3], "small", |spec| spec["scaleDown"]["after"] = json!("10m"));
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
            (spec["scaleDown"]["when"], spec["prices"]) = (json!(when), json!({"other": price}))
        });
        assert_eq!(cluster.moving(0).is_some(), is_made, "{when} at {price}");
        assert_eq!(cluster.kept("a0").contains("it scores 0.49"), when == "Balanced" && !is_made);
    }
}

#[test]
fn several_nodes_go_one_after_the_other_within_the_budget() {
    let mut cluster = start(&[9, 9, 9], "large", |spec| spec["budgets"] = json!([{"nodes": 1}]));
    assert_eq!(cluster.moving(0).unwrap(), "a0 a1 a2 to b in x");
    cluster.boot("new", "large");
    for old in ["a0", "a1", "a2"] {
        assert_eq!(cluster.wait(9), [format!("{old} Underutilized")]);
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
    let edits: [(fn(&mut Group), &str); 7] = [
        (|group| group.max = 0, "maximum size"),
        (|group| group.warm_pool = true, "warm pool"),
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
    let edits: [fn(&mut Cluster); 5] = [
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
    let edits: [(&str, fn(&mut Cluster), &str); 4] = [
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
        let mut cluster = start(&[3], "small", |_| {});
        cluster.moving(0);
        cluster.boot("new", "small");
        cluster.wait(0);
        cluster.bench.record(
            "a0",
            "open",
            json!({"kind": "retirement", "policy": "first", "reason": "Underutilized", "phase": "Draining"}),
        );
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
fn the_open_savings_count_only_removals_that_can_all_be_made() {
    let mut cluster = start(&[4, 4, 4, 4], "medium", |spec| {
        (spec["mode"], spec["budgets"]) = (json!("Observe"), json!([{"nodes": 1}]))
    });
    cluster.wait(0);
    let status = cluster.bench.status();
    assert_eq!(json!(status.cost), json!({"hourly": 4.0, "unpricedNodes": 0, "openSavings": 2.0}));
    assert_eq!((status.moves.len(), status.would_disrupt.len()), (2, 1));
}
