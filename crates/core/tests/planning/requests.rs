//! Requests to replace one node.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use vacate_core::{Lifecycle, Node, policy::Directive};

use crate::{
    bench::{Bench, queued, rolling},
    windows::daily,
};

/// Asks for the instance of each first node, under the name of the second.
fn request_as(bench: &mut Bench, nodes: &[(&str, &str)]) {
    let annotation = |(owner, node): &(&str, &str)| {
        let value = json!({"node": node, "requested": bench.now}).to_string();
        (format!("vacate.dev/replace.{}", bench.id(owner)), Value::from(value))
    };
    let annotations: Map<_, _> = nodes.iter().map(annotation).collect();
    bench.annotate(&annotations.into());
}

fn request(bench: &mut Bench, node: &str) {
    request_as(bench, &[(node, node)]);
    bench.settle();
}

fn answers(bench: &Bench) -> Vec<String> {
    let answers = bench.status().requests.iter();
    answers
        .map(|it| format!("{:?} {}", it.state, it.message.as_deref().unwrap_or_default()).trim().to_owned())
        .collect()
}

fn enter_standby(bench: &mut Bench, node: &str) {
    let reason = json!({"kind": "retirement", "policy": "first", "reason": "Requested", "phase": "Launching", "launchFirst": true});
    bench.record(node, "scheduled", reason);
    bench.member(node).lifecycle = Lifecycle::Standby;
    bench.launch("new");
}

#[test]
fn one_node_is_replaced_without_a_replacement_section_and_outside_the_windows() {
    let mut bench = Bench::new(3, json!({"windows": [daily(12, &[])]}));
    request(&mut bench, "a1");
    assert_eq!(bench.progress(), "Retiring: retiring a1 (Requested)");
    assert!(bench.status().in_progress[0].launch_first);

    enter_standby(&mut bench, "a1");
    bench.settle();
    assert_eq!((bench.retiring(), answers(&bench)), (vec!["a1"], vec!["Accepted".to_owned()]));
    bench.member("a1").lifecycle = Lifecycle::Out;
    bench.settle();
    bench.wait(600);
    assert_eq!((bench.retiring(), answers(&bench)), (vec![], vec!["Done".to_owned()]));
}

#[test]
fn requests_keep_to_the_budget_and_come_before_a_roll() {
    let mut bench = Bench::new(4, rolling(1, json!({})));
    request_as(&mut bench, &[("a2", "a2"), ("a3", "a3")]);
    bench.settle();
    assert_eq!(bench.retiring(), ["a2"]);
    bench.replace("a2", "new");
    bench.settle();
    assert_eq!(bench.retiring(), ["a3"]);
}

#[test]
fn other_outdated_nodes_are_neither_started_on_nor_cordoned() {
    let frozen = json!([{"nodes": 3}, {"nodes": 0, "reasons": ["Drifted"]}]);
    for (field, value) in [("windows", json!([daily(12, &[])])), ("budgets", frozen)] {
        let mut spec = rolling(3, json!({"earlyCordon": true}));
        spec[field] = value;
        let mut bench = Bench::new(3, spec);
        request(&mut bench, "a1");
        enter_standby(&mut bench, "a1");
        assert_eq!((queued(&bench.settle()), bench.retiring()), (0, vec!["a1"]), "{field}");
        bench.member("a1").lifecycle = Lifecycle::Out;
        assert_eq!((queued(&bench.settle()), bench.retiring()), (0, vec![]), "{field}");
    }
}

#[test]
fn a_withdrawn_request_is_called_off_even_in_standby() {
    for spec in [json!({}), json!({"replacement": {}})] {
        let mut bench = Bench::new(3, spec);
        request(&mut bench, "a1");
        enter_standby(&mut bench, "a1");
        bench.settle();
        bench.annotate(&json!({}));
        for _ in 0..3 {
            assert!(bench.pass().directives.is_empty());
            assert_eq!(answers(&bench), ["Withdrawn"]);
        }
        bench.node("a1").stored = vacate_core::Stored::Nothing;
        bench.pass();
        assert!(answers(&bench).is_empty());
    }
}

#[test]
fn a_request_expires_unless_it_has_begun() {
    let mut bench = Bench::new(3, json!({"budgets": [{"nodes": 1}]}));
    request_as(&mut bench, &[("a0", "a0"), ("a1", "a1")]);
    bench.settle();
    let plan = bench.wait(24 * 60);
    assert_eq!(answers(&bench), ["Accepted", "Refused the request has expired"]);
    assert!(matches!(plan.directives[&bench.id("a0")], Directive::Proceed(_)));
}

#[test]
fn a_node_that_only_claims_an_instance_does_not_get_it_replaced() {
    let mut bench = Bench::new(2, json!({}));
    let (instance, own) = (bench.id("a0"), bench.member("a0"));
    Arc::make_mut(own.facts.as_mut().unwrap()).dns_name = Some("a0.ec2.internal".into());
    let real = Node { provider_id: format!("aws:///zone/{instance}"), ..bench.node("a0").clone() };
    // The newest Node stands for the instance.
    *bench.node("a0") = Node { name: "forger".into(), created: bench.now, ..real.clone() };
    bench.other_nodes.push(Arc::new(real));

    request_as(&mut bench, &[("forger", "forger")]);
    assert!(bench.settle().directives.is_empty());
    assert_eq!(answers(&bench), [format!("Refused forger is not known to be the Node of {instance}")]);
    let real = std::mem::take(&mut bench.other_nodes);
    assert!(bench.settle().directives.is_empty(), "a refusal is final");
    bench.other_nodes = real;

    request_as(&mut bench, &[("forger", "a0")]);
    assert!(bench.settle().directives.contains_key(&instance));
}

#[test]
fn a_record_alone_is_no_request() {
    let mut bench = Bench::new(2, json!({"replacement": {}}));
    let reason = json!({"kind": "retirement", "policy": "first", "reason": "Requested", "phase": "Terminating"});
    bench.record("a0", "settled", reason);
    assert!(bench.settle().directives.is_empty());
}

#[test]
fn an_instance_that_the_policy_may_not_retire_is_refused() {
    let mut bench = Bench::new(1, json!({"nodeSelector": {"matchLabels": {"pool": "web"}}}));
    bench.add_group("b", 1);
    request_as(&mut bench, &[("a0", "a0"), ("b0", "b0")]);
    assert!(bench.settle().directives.is_empty());
    let [unselected, foreign] = &answers(&bench)[..] else { panic!("{:?}", answers(&bench)) };
    assert!(unselected.contains("does not match nodeSelector") && foreign.ends_with("is in none of its groups"));
}
