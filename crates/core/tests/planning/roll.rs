//! Which outdated nodes go next, and what is said when none does.

use serde_json::{Value, json};
use vacate_core::{Action, Lifecycle, TimeExt, policy::Directive};

use crate::bench::{Bench, rolling};

#[test]
fn a_batch_is_spread_over_the_zones() {
    let mut bench = Bench::new(9, rolling(3, json!({})));
    for (at, member) in bench.groups[0].members.iter_mut().enumerate() {
        member.zone = (at / 3).to_string();
    }
    bench.settle();
    assert_eq!(bench.retiring(), ["a0", "a3", "a6"]);
}

#[test]
fn nodes_go_for_their_age_or_on_request() {
    let mut bench = Bench::new(1, json!({"replacement": {"maxAge": "25h"}}));
    bench.settle();
    assert_eq!(bench.progress(), "NothingToDo: no node is due to be retired");
    bench.wait(60);
    assert_eq!(bench.progress(), "Retiring: retiring a0 (Expired)");

    let mut bench = Bench::new(1, json!({"replacement": {}}));
    bench.policies[0].replace_before = Some(bench.now.plus(std::time::Duration::from_mins(5)));
    assert!(bench.wait(4).directives.is_empty());
    bench.wait(1);
    assert_eq!(bench.progress(), "Retiring: retiring a0 (Requested)");
    bench.replace("a0", "new");
    assert!(bench.wait(1).directives.is_empty() && bench.status().outdated == 0);
}

#[test]
fn whatever_keeps_a_roll_from_starting_is_named() {
    let why = |size, change: fn(&mut Bench)| {
        let mut bench = Bench::new(size, rolling(1, json!({})));
        change(&mut bench);
        assert!(bench.settle().directives.is_empty());
        bench.progress()
    };
    let said = [
        why(1, |bench| bench.stale = Some("the groups cannot be read")),
        why(1, |bench| bench.groups[0].launch_suspended = true),
        why(1, |bench| bench.groups[0].refreshing = true),
        why(1, |bench| bench.groups[0].balanced = true),
        why(1, |bench| bench.blocked = vec!["a0"]),
        why(1, |bench| bench.details("a0").protected = true),
        why(1, |bench| bench.record("a0", "settled", json!({"kind": "drain-request"}))),
        why(1, |bench| bench.member("a0").lifecycle = Lifecycle::Standby),
        why(1, |bench| bench.fail("a0")),
        why(2, |bench| bench.groups[0].desired = 3),
        why(2, |bench| bench.record("a0", "open", json!({"kind": "spot-interruption", "action": "terminate"}))),
    ];
    let expected = [
        "Stale: the groups cannot be read",
        "LaunchSuspended: group a has its Launch process suspended",
        "InstanceRefresh: group a has an instance refresh under way",
        "LastTarget: a0 is its group's last load-balancer target, and cannot enter Standby",
        "NodeBlocked: a0: a budget holds a pod",
        "NodeBlocked: a0 is annotated do-not-disrupt",
        "NodeBlocked: a0 is held by `vacate drain`; restore or replace it",
        "InStandby: a0 is in Standby, and is not being retired",
        "AwaitingReplacements: a0 is not Ready, and may yet be",
        "AwaitingReplacements: group a lacks Ready replacements",
        "Budget: the budget allows no more disruption",
    ];
    assert_eq!(said, expected);
}

#[test]
fn a_blocked_node_is_passed_over_until_it_is_free() {
    let mut bench = Bench::new(2, rolling(2, json!({})));
    bench.blocked = vec!["a0"];
    bench.settle();
    assert_eq!(bench.retiring(), ["a1"]);
    bench.blocked.clear();
    bench.wait(1);
    assert_eq!(bench.retiring(), ["a0", "a1"]);
}

#[test]
fn the_pause_runs_from_one_termination_to_the_next_start() {
    let mut bench = Bench::new(2, rolling(1, json!({"pause": "10m"})));
    bench.settle();
    bench.replace("a0", "new");
    bench.wait(2);
    bench.wait(9);
    assert_eq!(bench.progress(), "BetweenNodes: group a pauses until 2030-01-15T10:12:00Z");
    bench.wait(1);
    assert_eq!(bench.retiring(), ["a1"]);
}

fn two_groups(terms: Value) -> Bench {
    let mut bench = Bench::new(3, rolling(2, terms.clone()));
    bench.add_group("b", 3);
    let mut second = rolling(2, terms);
    second["groups"] = json!({"names": ["b"]});
    bench.add_policy("second", second);
    bench
}

#[test]
fn extra_nodes_are_capped_across_policies() {
    let mut bench = two_groups(json!({}));
    bench.limits.extra_nodes = Some(3);
    bench.settle();
    assert_eq!(bench.retiring(), ["a0", "a1", "b0"]);
}

#[test]
fn a_group_keeps_its_place_among_parallel_rolls_until_its_replacements_come() {
    let mut bench = two_groups(json!({"order": "TerminateFirst"}));
    bench.limits.parallel_rolls = Some(1);
    bench.settle();
    assert_eq!(bench.retiring(), ["a0", "a1"]);
    (bench.member("a0").lifecycle, bench.member("a1").lifecycle) = (Lifecycle::Out, Lifecycle::Out);
    assert!(bench.settle().directives.is_empty());
    assert_eq!(bench.policies[1].status.condition("Progressing").unwrap().reason, "MaxParallelRolls");
}

#[test]
fn a_replacement_that_fails_its_gate_halts_the_roll_until_it_passes() {
    let terms = json!({"order": "TerminateFirst", "readinessGates": [{"matchLabels": {"warm": "true"}}]});
    let mut bench = Bench::new(3, rolling(1, terms));
    bench.settle();
    bench.replace("a0", "new");
    assert!(bench.settle().directives.is_empty() && !bench.holds("Halted"));
    assert!(bench.wait(15).directives.is_empty() && bench.holds("Halted"));
    bench.details("new").labels.insert("warm".into(), "true".into());
    bench.settle();
    assert!(bench.retiring() == ["a1"] && !bench.holds("Halted"));
}

#[test]
fn a_scale_out_during_a_long_roll_is_no_halt() {
    let mut bench = Bench::new(2, rolling(1, json!({})));
    bench.blocked = vec!["a1"];
    bench.settle();
    bench.replace("a0", "new");
    bench.settle();
    bench.wait(600);
    bench.groups[0].desired = 3;
    bench.launch("extra");
    bench.fail("extra");
    bench.wait(1);
    assert!(!bench.holds("Halted"));
}

#[test]
fn a_node_that_is_lost_during_a_long_roll_has_its_time_to_be_replaced() {
    let mut bench = Bench::new(2, rolling(1, json!({})));
    bench.blocked = vec!["a1"];
    bench.settle();
    bench.replace("a0", "new");
    bench.settle();
    bench.wait(600);
    bench.record("new", "open", json!({"kind": "spot-interruption", "action": "terminate"}));
    bench.wait(2);
    bench.member("new").lifecycle = Lifecycle::Out;
    bench.wait(14);
    assert!(!bench.holds("Halted"));
    bench.wait(1);
    assert!(bench.holds("Halted"));
}

#[test]
fn a_cordoned_node_that_still_runs_pods_waits_for_replacements_like_any_other() {
    let mut spec = rolling(2, json!({}));
    spec["rebalance"] = json!({"action": "Cordon"});
    let mut bench = Bench::new(1, spec);
    bench.record("a0", "open", json!({"kind": "rebalance"}));
    bench.groups[0].desired = 2;
    assert!(bench.settle().directives.is_empty());
    bench.launch("new");
    bench.settle();
    assert!(bench.retiring() == ["a0"] && bench.status().in_progress[0].launch_first);
}

#[test]
fn a_roll_whose_status_was_lost_still_waits_for_its_replacement() {
    let mut bench = Bench::new(2, rolling(1, json!({})));
    bench.record_phase("a0", "Launching");
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("new");
    bench.fail("new");
    let Some((_, Directive::Proceed(mandate))) = bench.pass().directives.pop_first() else { panic!("it is dropped") };
    assert_eq!(mandate.replacement_lacks.unwrap(), "a Ready replacement in group a");
}

#[test]
fn a_retirement_whose_node_is_deleted_before_standby_shows_is_seen_through() {
    for terms in [json!({"onDrift": true}), json!({"maxAge": "1h"})] {
        let mut bench = Bench::new(2, json!({"budgets": [{"nodes": 1}], "replacement": terms}));
        bench.settle();
        let instance = bench.id("a0");
        let member = bench.member("a0");
        (member.node, member.facts) = (None, None);
        assert!(matches!(bench.settle().directives.get(&instance), Some(Directive::Proceed(_))));
        assert_eq!(bench.retiring(), ["a0"]);
    }
}

#[test]
fn a_retirement_that_is_called_off_counts_until_it_is_undone() {
    let mut bench = Bench::new(2, rolling(1, json!({})));
    bench.replace("a0", "current");
    bench.record_phase("current", "Terminating");
    assert!(bench.settle().directives.is_empty());
    assert_eq!(bench.status().disrupted, 1);
}

#[test]
fn a_slow_drain_halts_the_roll_and_lifts_the_early_cordon() {
    let mut bench = Bench::new(3, rolling(1, json!({"earlyCordon": true})));
    let queued = |bench: &mut Bench, minutes| {
        bench.wait(minutes).directives.values().filter(|directive| **directive == Directive::Queue).count()
    };
    assert_eq!(queued(&mut bench, 0), 0, "no replacement has joined");
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("new");
    assert_eq!(queued(&mut bench, 0), 2);
    bench.record_phase("a0", "Draining");
    bench.stale = Some("throttled");
    assert_eq!(queued(&mut bench, 14), 2);
    assert_eq!(queued(&mut bench, 1), 0);
    assert_eq!(bench.progress(), "DrainTimeout: a0 is not drained after 15m");
}

#[test]
fn the_gate_after_termination_holds_the_place_in_the_budget() {
    let mut bench = Bench::new(2, rolling(1, json!({"gates": {"afterTermination": {"url": "http://127.0.0.1/"}}})));
    bench.settle();
    bench.replace("a0", "new");
    let call = bench.settle().gates.pop().unwrap();
    let body = json!({
        "stage": "afterTermination", "policy": "first", "group": "a", "instanceId": "i-00000001", "node": "a0",
        "reason": "Drifted",
    });
    assert_eq!(json!(call), body);
    bench.wait(10);
    assert_eq!(bench.progress(), "GateTimeout: a0 has not passed the afterTermination gate after 10m");
    bench.gates_passed.insert(call.instance_id);
    bench.settle();
    assert_eq!(bench.retiring(), ["a1"]);
}

#[test]
fn a_node_at_risk_is_replaced_whatever_the_budget_or_else_drained() {
    let mut bench = Bench::new(3, json!({"budgets": [{"nodes": 0}], "rebalance": {"action": "Replace"}}));
    bench.limits.extra_nodes = Some(1);
    let actions = ["a0", "a1"].map(|name| {
        bench.record(name, "scheduled", json!({"kind": "rebalance"}));
        let instance = bench.id(name);
        bench.settle().handling.get(&instance).copied().unwrap_or_default().rebalance
    });
    assert_eq!(actions, [Action::Replace, Action::Drain]);
    assert_eq!(bench.retiring(), ["a0"]);
}
