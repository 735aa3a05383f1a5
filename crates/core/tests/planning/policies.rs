//! Which policy has a say over which nodes.

use std::sync::Arc;

use serde_json::json;
use vacate_core::{
    Lifecycle,
    policy::{Directive, Policy},
};

use crate::bench::{Bench, rolling};

#[test]
fn the_older_policy_has_a_group_even_when_it_is_invalid() {
    for older in [json!({}), json!({"mode": "Sometimes"})] {
        let mut bench = Bench::new(3, older);
        bench.wait(1);
        bench.add_policy("a-later-one", rolling(1, json!({})));
        assert!(bench.settle().directives.is_empty());
        let conflict = bench.policies[1].status.condition("Conflict").unwrap();
        assert!(conflict.is_true());
        assert_eq!(conflict.message, "group a belongs to the older policy first");
    }
}

#[test]
fn an_invalid_policy_names_its_fault() {
    for (spec, fault) in [
        (json!({"budgets": [{"nodes": "120%"}]}), "spec.budgets[0].nodes: `120%`"),
        (json!({"budgets": [{"nodes": 1, "schedule": "@daily"}]}), "schedule and duration go together"),
        (json!({"budgets": [{"nodes": 1, "schedule": "often", "duration": "1h"}]}), "schedule `often`"),
        (json!({"budgets": [{"nodes": 1, "timeZone": "Mars/Olympus"}]}), "timeZone `Mars/Olympus`"),
        (json!({"maintenance": {"action": "Ignore"}}), "must be Drain or Replace"),
        (json!({"replacement": {"maxAge": "10m"}}), "longer than readyTimeout"),
        (json!({"repair": {"backoff": "-5m"}}), "spec.repair.backoff: `-5m`"),
    ] {
        let mut bench = Bench::new(3, spec);
        bench.settle();
        assert!(!bench.holds("Valid") && bench.progress().contains(fault), "{}", bench.progress());
    }
    let metadata = json!({"annotations": {"vacate.dev/replace-before": "now"}});
    assert!(Policy::read(&json!({"metadata": metadata, "spec": {}})).spec.unwrap_err().contains("is not a time"));
}

#[test]
fn a_policy_that_turns_invalid_suspends_what_it_began_until_it_is_mended() {
    let mut bench = Bench::new(3, rolling(1, json!({})));
    let first = bench.id("a0");
    bench.settle();
    bench.edit(json!({"mode": "Sometimes"}));
    assert!(matches!(bench.settle().directives[&first], Directive::Suspend(_)));
    bench.edit(rolling(1, json!({})));
    assert!(matches!(bench.settle().directives[&first], Directive::Proceed(_)));
}

#[test]
fn tags_match_only_groups_of_this_cluster() {
    let mut bench = Bench::new(1, json!({"groups": {"tags": {"team": "blue"}}, "repair": {}}));
    bench.groups[0].tags.insert("team".into(), "blue".into());
    bench.member("a0").node = None;
    bench.settle();
    assert_eq!(bench.progress(), "NoGroups: no Auto Scaling group of this cluster matches");
    bench.groups[0].tagged_ours = true;
    bench.settle();
    assert_eq!(bench.retiring(), ["no Node"]);
}

#[test]
fn only_managed_selected_workers_are_retired() {
    let mut spec = rolling(9, json!({}));
    spec["nodeSelector"] = json!({"matchExpressions": [{"key": "pet", "operator": "DoesNotExist"}]});
    let mut bench = Bench::new(4, spec);
    bench.details("a0").labels.insert("pet".into(), String::new());
    bench.details("a1").labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
    Arc::make_mut(bench.member("a2").facts.as_mut().unwrap()).managed = false;
    bench.settle();
    assert_eq!(bench.retiring(), ["a3"]);
}

#[test]
fn a_forged_record_gets_no_mandate() {
    let mut bench = Bench::new(2, json!({"replacement": {}}));
    bench.record_phase("a0", "Terminating");
    bench.record_phase("a1", "Terminating");
    bench.member("a1").lifecycle = Lifecycle::Standby;
    bench.details("a1").labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
    assert!(bench.settle().directives.is_empty());
}

#[test]
fn observing_directs_nothing_and_its_status_holds_still() {
    let mut observe = rolling(2, json!({}));
    observe["mode"] = json!("Observe");
    for (spec, dry_run) in [(observe, false), (rolling(2, json!({})), true)] {
        let mut bench = Bench::new(3, spec);
        bench.limits.dry_run = dry_run;
        let plan = bench.settle();
        assert!(plan.directives.is_empty() && plan.notices.is_empty());
        assert_eq!(bench.progress(), "Observing: would retire a0 (Drifted); a1 (Drifted)");
        bench.now += jiff::SignedDuration::from_mins(1);
        assert_eq!(bench.pass().statuses, plan.statuses);
    }
}

#[test]
fn a_paused_policy_finishes_what_it_began_and_starts_nothing() {
    let mut bench = Bench::new(3, rolling(1, json!({})));
    bench.settle();
    let mut paused = rolling(1, json!({}));
    paused["mode"] = json!("Paused");
    bench.edit(paused);
    bench.settle();
    assert_eq!(bench.retiring(), ["a0"]);
    bench.replace("a0", "new");
    bench.settle();
    assert_eq!(bench.progress(), "Paused: the policy is paused");
}
