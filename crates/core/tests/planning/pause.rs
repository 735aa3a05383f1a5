//! What a pause stops, and what goes on.

use serde_json::json;
use vacate_core::{Action, Lifecycle, planner::Plan, policy::Directive};

use crate::{
    bench::{Bench, queued, rolling},
    cluster::Cluster,
};

fn is_suspended(bench: &mut Bench, node: &str) -> bool {
    let Plan { directives, .. } = bench.settle();
    matches!(directives[&bench.id(node)], Directive::Suspend(_))
}

/// `a0` is in Standby, in this phase, and its replacement is Ready.
fn replacing(phase: &str, spec: serde_json::Value) -> Bench {
    let mut bench = Bench::new(3, spec);
    bench.settle();
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("new");
    bench.record_phase("a0", phase);
    bench.settle();
    bench
}

#[test]
fn a_roll_stops_with_its_early_cordons_and_goes_on_when_the_pause_expires() {
    let mut bench = replacing("Draining", rolling(1, json!({"earlyCordon": true})));
    assert_eq!(queued(&bench.settle()), 2);

    bench.pause("2030-01-15T12:00:00Z");
    assert_eq!(queued(&bench.wait(119)), 0);
    assert!(is_suspended(&mut bench, "a0") && bench.holds("Paused") && !bench.holds("Progressing"));
    assert_eq!(bench.progress(), "Paused: paused until 2030-01-15T12:00:00Z; stopped: a0 (Drifted)");

    assert_eq!(queued(&bench.wait(1)), 2);
    assert!(!is_suspended(&mut bench, "a0") && !bench.holds("Paused"));
}

#[test]
fn any_value_but_a_past_time_pauses() {
    for (value, is_paused) in [("resumed", true), ("", true), ("tomorrow", true), ("2030-01-15T09:00:00Z", false)] {
        let mut bench = Bench::new(3, rolling(1, json!({})));
        bench.pause(value);
        bench.settle();
        assert_eq!(bench.retiring().is_empty(), is_paused, "{value}");
    }
}

#[test]
fn an_invalid_policy_reports_its_pause() {
    let mut bench = Bench::new(1, json!({"mode": "Sometimes"}));
    bench.pause("resumed");
    bench.settle();
    assert!(bench.holds("Paused") && !bench.holds("Valid"));
}

#[test]
fn time_limits_start_afresh_after_a_pause() {
    for phase in ["Launching", "BeforeDrain", "Terminating"] {
        let gates = json!({"beforeDrain": {"url": "http://gate", "timeout": "15m"}});
        let mut bench = replacing(phase, rolling(1, json!({"gates": gates})));
        bench.pause("resumed");
        bench.wait(600);
        assert!(!bench.holds("Halted"), "{phase}");

        bench.resume();
        let (plan, resumed) = (bench.settle(), Some(bench.now));
        assert!(matches!(&plan.directives[&bench.id("a0")], Directive::Proceed(spec) if spec.resumed == resumed));
        bench.wait(14);
        assert!(!bench.holds("Halted"), "{phase}");
        bench.wait(1);
        assert!(bench.holds("Halted"), "{phase}");
    }
}

#[test]
fn a_stopped_retirement_goes_on_once_aws_is_taking_its_instance() {
    let notices = [
        ("open", json!({"kind": "spot-interruption", "action": "terminate"})),
        ("scheduled", json!({"kind": "rebalance"})),
    ];
    for (stage, notice) in notices {
        let mut spec = rolling(1, json!({}));
        spec["rebalance"] = json!({"action": "Replace"});
        let mut bench = replacing("BeforeDrain", spec);
        bench.pause("resumed");
        assert!(is_suspended(&mut bench, "a0"));
        bench.record("a0", stage, notice);
        assert!(!is_suspended(&mut bench, "a0"));
        assert_eq!(bench.progress(), "Paused: paused until resumed; going on: a0 (Drifted)");
    }
}

#[test]
fn a_node_at_risk_is_still_replaced_first() {
    let mut bench = Bench::new(3, json!({"rebalance": {"action": "Replace"}}));
    bench.pause("resumed");
    bench.record("a1", "scheduled", json!({"kind": "rebalance"}));
    assert!(!is_suspended(&mut bench, "a1"));
    assert_eq!(bench.settle().handling[&bench.id("a1")].rebalance, Action::Replace);
}

#[test]
fn repair_is_stopped_too() {
    let mut bench = Bench::new(10, json!({"repair": {}}));
    bench.fail("a0");
    bench.wait(5);
    bench.pause("resumed");
    bench.fail("a1");
    bench.wait(5);
    assert!(is_suspended(&mut bench, "a0"));
    assert_eq!(bench.retiring(), ["a0"]);

    bench.resume();
    assert!(!is_suspended(&mut bench, "a0"));
    assert_eq!(bench.retiring(), ["a0", "a1"]);
}

#[test]
fn a_removal_does_not_start_or_stall_during_a_pause() {
    let mut cluster = Cluster::new(&[0, 1], json!({"scaleDown": {"after": "0s"}}));
    cluster.bench.pause("resumed");
    assert!(cluster.wait(0).is_empty());
    cluster.bench.resume();
    assert_eq!(cluster.wait(0), ["a0 Empty"]);

    cluster.bench.pause("resumed");
    cluster.bench.now += std::time::Duration::from_hours(2);
    assert!(cluster.called_off().is_empty() && is_suspended(&mut cluster.bench, "a0"));
    cluster.bench.resume();
    assert!(cluster.called_off().is_empty() && !is_suspended(&mut cluster.bench, "a0"));
}
