//! What holds a policy back over minutes and hours, which the end-to-end tests cannot wait for.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use vacate_core::{
    Action, Image, Lifecycle, Node, NodeCondition, Readiness, TimeExt, planner::Plan, policy::Directive,
};

use crate::bench::{Bench, rolling, template};

/// Puts a policy's nodes in zone `z`.
fn in_zone(bench: &mut Bench, names: &[&str]) {
    for name in names {
        bench.member(name).zone = "z".into();
        bench.node(name).zone = "z".into();
    }
}

fn report(bench: &mut Bench, name: &str, kind: &str, status: &str) {
    let condition = NodeCondition { r#type: kind.into(), status: status.into(), since: Some(bench.now) };
    bench.details(name).conditions = vec![condition];
}

fn queued(plan: &Plan) -> usize {
    plan.directives.values().filter(|directive| **directive == Directive::Queue).count()
}

#[test]
fn nodes_outside_the_policy_tell_whether_its_zone_is_impaired() {
    for (others_fail, repaired) in [(true, &[][..]), (false, &["a0"])] {
        let mut bench = Bench::new(5, json!({"repair": {}}));
        in_zone(&mut bench, &["a0"]);
        let healthy = bench.node("a0").clone();
        bench.fail("a0");
        let other = if others_fail { bench.node("a0").clone() } else { healthy };
        bench.other_nodes = ["x", "y"].map(|name| Arc::new(Node { name: name.into(), ..other.clone() })).into();
        bench.wait(60);
        assert_eq!(bench.retiring(), repaired);
    }
}

#[test]
fn the_last_node_back_from_an_outage_is_given_time() {
    let mut bench = Bench::new(15, json!({"repair": {}}));
    in_zone(&mut bench, &["a0", "a1", "a2"]);
    for name in ["a0", "a1", "a2"] {
        bench.fail(name);
    }
    bench.wait(60);
    for name in ["a0", "a1"] {
        bench.fail(name);
        bench.node(name).readiness = Readiness::Ready;
        bench.details(name).conditions[0].status = "True".into();
    }
    bench.wait(1);
    assert_eq!((bench.retiring(), bench.holds("RepairAllowed")), (vec![], false));
    bench.wait(1);
    assert_eq!(bench.retiring(), ["a2"]);
}

#[test]
fn nodes_that_fail_at_different_times_are_no_outage() {
    let mut bench = Bench::new(15, json!({"repair": {}}));
    in_zone(&mut bench, &["a0", "a1", "a2"]);
    for name in ["a0", "a1"] {
        bench.fail(name);
        bench.wait(6);
    }
    bench.wait(60);
    assert_eq!(bench.retiring(), ["a0", "a1"]);
}

#[test]
fn no_node_is_replaced_for_a_reason_of_imds_mode() {
    for (mode, replaced) in [("queue", 1), ("imds", 0)] {
        for kind in ["rebalance", "scheduled-change"] {
            let replace = json!({"action": "Replace"});
            let mut bench = Bench::new(1, json!({"rebalance": replace, "maintenance": replace}));
            let deadline = bench.now.plus(Duration::from_hours(48));
            bench.record("a0", "scheduled", json!({"kind": kind, "mode": mode, "deadline": deadline}));
            assert_eq!(bench.settle().directives.len(), replaced, "{mode} {kind}");
        }
    }
}

#[test]
fn each_replacement_that_is_at_risk_itself_waits_twice_as_long() {
    let mut bench = Bench::new(1, json!({"rebalance": {"action": "Replace"}}));
    let mut name = "a0".to_owned();
    let mut waits = Vec::new();
    for turn in 0..5 {
        bench.record(&name, "scheduled", json!({"kind": "rebalance", "sent": bench.now}));
        let mut is_begun = |minutes| !bench.wait(minutes).directives.is_empty();
        waits.push((0..100).find(|minute| is_begun(u64::from(*minute > 0))).unwrap());
        let next = format!("new{turn}");
        bench.replace(&name, &next);
        name = next;
    }
    assert_eq!(waits, [0, 5, 10, 20, 40]);

    // Each node that has served for long takes a doubling away.
    bench.wait(120);
    bench.record(&name, "scheduled", json!({"kind": "rebalance", "sent": bench.now}));
    bench.settle();
    assert_eq!(bench.status().groups[0].repeated_rebalances, Some(3));
}

#[test]
fn a_blocked_node_is_cordoned_for_a_while_and_tried_again_later() {
    let mut bench = Bench::new(2, rolling(1, json!({"earlyCordon": true, "drainTimeout": "10m"})));
    bench.replace("a1", "current");
    bench.blocked = vec!["a0"];
    let cordoned = [0, 9, 1, 39, 1].map(|minutes| {
        let is_cordoned = bench.wait(minutes).directives.values().eq([&Directive::Queue]);
        assert_eq!(bench.status().disrupted, usize::from(is_cordoned));
        is_cordoned
    });
    assert_eq!(cordoned, [true, true, false, false, true]);
}

#[test]
fn cordoning_blocked_nodes_leaves_pods_somewhere_to_go() {
    // By the sizes of the policy's groups, in which every node is blocked.
    for (sizes, cordoned) in [(&[1][..], 0), (&[3], 2), (&[2, 2], 2), (&[1, 1], 1)] {
        let mut spec = rolling(9, json!({"earlyCordon": true}));
        spec["groups"] = json!({"names": ["a", "b"]});
        let mut bench = Bench::new(sizes[0], spec);
        if let Some(size) = sizes.get(1) {
            bench.add_group("b", *size);
        }
        bench.blocked = vec!["a0", "a1", "a2", "b0", "b1"];
        assert_eq!((queued(&bench.wait(0)), queued(&bench.wait(1))), (cordoned, cordoned), "{sizes:?}");
    }
}

#[test]
fn the_node_that_stays_open_is_not_one_that_someone_has_cordoned() {
    let mut bench = Bench::new(4, rolling(1, json!({"earlyCordon": true})));
    in_zone(&mut bench, &["a0", "a1", "a2", "a3"]);
    bench.node("a3").unschedulable = true;
    bench.settle();
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("new");
    let plan = bench.wait(1);
    assert_eq!(["a1", "a2"].map(|name| plan.directives.contains_key(&bench.id(name))), [true, false]);
}

#[test]
fn a_sick_node_does_not_vouch_for_a_rule_that_healthy_ones_match() {
    let rule = json!({"type": "KernelDeadlock", "status": "False", "timeout": "5m"});
    for own in [1, 5] {
        let mut bench = Bench::new(own, json!({"repair": {"maxUnhealthy": "100%", "conditions": [rule]}}));
        bench.add_group("b", 3);
        for name in (0..own).map(|at| format!("a{at}")).chain(["b1".into(), "b2".into()]) {
            report(&mut bench, &name, "KernelDeadlock", "False");
        }
        report(&mut bench, "b0", "KernelDeadlock", "True");
        bench.wait(60);
        assert_eq!(bench.progress(), "HealthyNodesMatch: most Ready nodes report KernelDeadlock=False");
    }
}

#[test]
fn a_zone_is_impaired_whether_its_nodes_match_a_rule_or_are_deleted() {
    let rule = json!({"type": "NetworkUnavailable", "status": "True", "timeout": "5m"});
    for deleted in [false, true] {
        let mut bench = Bench::new(15, json!({"repair": {"conditions": [rule]}}));
        in_zone(&mut bench, &["a0", "a1", "a2"]);
        for name in ["a0", "a1", "a2"] {
            report(&mut bench, name, "NetworkUnavailable", "True");
            let (now, member) = (bench.now, bench.member(name));
            if deleted {
                (member.node, member.node_lost) = (None, Some(now));
            }
        }
        bench.wait(60);
        assert_eq!(bench.progress(), "ZoneImpaired: 3 of 3 nodes in zone z have failed together");
    }
}

#[test]
fn a_retirement_that_waits_for_its_zone_halts_nothing() {
    let mut bench = Bench::new(3, rolling(1, json!({})));
    in_zone(&mut bench, &["a0", "a1", "a2"]);
    bench.settle();
    bench.record_phase("a0", "Launching");
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("new");
    bench.fail("a1");
    bench.fail("a2");
    bench.wait(60);
    assert_eq!((bench.retiring(), bench.holds("Halted")), (vec!["a0"], false));
}

#[test]
fn replacements_that_fail_together_go_once_the_template_is_mended() {
    let mut bench = Bench::new(3, rolling(2, json!({"order": "TerminateFirst"})));
    bench.settle();
    bench.wait(1);
    bench.replace("a0", "bad0");
    bench.replace("a1", "bad1");
    in_zone(&mut bench, &["a2", "bad0", "bad1"]);
    bench.fail("bad0");
    bench.fail("bad1");
    bench.wait(20);
    assert!(bench.progress().contains("group a lacks Ready replacements"), "{}", bench.progress());
    bench.groups[0].launch = Some(template(3));
    bench.settle();
    assert_eq!(bench.retiring(), ["bad0", "bad1"]);
}

#[test]
fn a_typo_in_the_tags_does_not_lose_a_group_that_has_no_node() {
    let mut spec = rolling(1, json!({"order": "TerminateFirst"}));
    spec["groups"] = json!({"tags": {"team": "db"}});
    let mut bench = Bench::new(1, spec);
    bench.add_group("b", 1);
    for group in &mut bench.groups {
        group.tags.insert("team".into(), "db".into());
    }
    bench.settle();
    bench.groups[0].members.clear();
    for team in ["db", "bd", "db"] {
        bench.policies[0].groups.tags.insert("team".into(), team.into());
        bench.wait(20);
        assert_eq!(bench.retiring(), [""; 0]);
    }
}

#[test]
fn a_roll_leaves_an_ignored_recommendation_to_capacity_rebalancing() {
    let mut bench = Bench::new(1, rolling(1, json!({})));
    bench.groups[0].capacity_rebalance = true;
    bench.record("a0", "ended", json!({"kind": "rebalance"}));
    assert_eq!([29, 1].map(|minutes| bench.wait(minutes).directives.len()), [0, 1]);
}

#[test]
fn a_policy_that_observes_leaves_no_notice_waiting_for_a_replacement() {
    let sections = json!({"action": "Replace", "leadTime": "2h"});
    let mut bench =
        Bench::new(1, json!({"mode": "Observe", "rebalance": {"action": "Replace"}, "maintenance": sections}));
    let plan = bench.settle();
    for handling in [plan.handling[&bench.id("a0")], plan.group_handling["a"]] {
        let expected = (Action::Drain, Action::Drain, Some(Duration::from_hours(2)));
        assert_eq!((handling.rebalance, handling.maintenance, handling.lead_time), expected);
    }
}

#[test]
fn a_warm_pool_halts_a_roll_only_for_a_replacement_that_came_outdated() {
    for came_outdated in [true, false] {
        let mut bench = Bench::new(3, json!({"budgets": [{"nodes": 1}], "replacement": {"onImageDrift": true}}));
        bench.groups[0].warm_pool = true;
        let give = |bench: &mut Bench, name: &str, image: &str| {
            bench.member(name).launch = Some(template(2));
            Arc::make_mut(bench.member(name).facts.as_mut().unwrap()).image = Some(image.into());
        };
        let release = |bench: &mut Bench, id: &str| {
            let asked = bench.now.plus(Duration::from_hours(1));
            bench.groups[0].images = vec![Image { launch: template(2), id: id.into(), asked }];
        };
        for name in ["a0", "a1", "a2"] {
            give(&mut bench, name, "ami-1");
        }
        release(&mut bench, "ami-2");
        bench.wait(1);
        bench.wait(1);
        bench.replace("a0", "new");
        give(&mut bench, "new", if came_outdated { "ami-1" } else { "ami-2" });
        bench.settle();
        release(&mut bench, "ami-3");
        bench.wait(5);
        assert_eq!(bench.progress().starts_with("WarmPoolOutdated"), came_outdated, "{}", bench.progress());
    }
}

#[test]
fn an_age_does_not_depend_on_what_one_process_has_seen() {
    let outdated = [false, true].map(|saw_it_arrive| {
        let mut bench = Bench::new(1, json!({"replacement": {"maxAge": "12h"}}));
        bench.groups[0].warm_pool = true;
        bench.member("a0").arrived = saw_it_arrive.then_some(bench.now);
        bench.settle();
        bench.status().outdated
    });
    assert_eq!(outdated, [1, 1]);
}
