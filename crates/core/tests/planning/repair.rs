//! Which unhealthy nodes are repaired, and when.

use serde_json::json;
use vacate_core::{Lifecycle, NodeCondition};

use crate::bench::Bench;

#[test]
fn one_of_three_is_repaired_once_its_timeout_has_passed() {
    let mut bench = Bench::new(3, json!({"repair": {}, "budgets": [{"nodes": 0}]}));
    bench.fail("a1");
    assert!(bench.wait(4).directives.is_empty());
    bench.wait(1);
    assert_eq!(bench.progress(), "Retiring: retiring a1 (Unhealthy)");
}

#[test]
fn an_outage_stops_repairs_even_before_its_nodes_are_due() {
    let mut bench = Bench::new(10, json!({"repair": {}}));
    bench.fail("a0");
    bench.wait(5);
    (1..8).for_each(|at| bench.fail(&format!("a{at}")));
    assert!(bench.settle().directives.is_empty() && !bench.holds("RepairAllowed"));
    assert_eq!(bench.progress(), "TooManyUnhealthy: 8 of 10 nodes are unhealthy, and maxUnhealthy is 2");
}

#[test]
fn any_condition_can_call_for_a_repair() {
    let conditions = json!([{"type": "KernelReady", "status": "False", "timeout": "1m"}]);
    let mut bench = Bench::new(3, json!({"repair": {"conditions": conditions}}));
    let broken = NodeCondition { r#type: "KernelReady".into(), status: "False".into(), since: Some(bench.now) };
    bench.details("a2").conditions.push(broken);
    bench.fail("a0");
    bench.wait(10);
    assert_eq!(bench.retiring(), ["a2"]);
}

#[test]
fn an_instance_that_never_joins_is_repaired_unless_it_is_in_the_warm_pool() {
    let mut bench = Bench::new(3, json!({"repair": {}}));
    bench.replace("a0", "late");
    bench.launch("warm");
    bench.member("warm").lifecycle = Lifecycle::parse("Warmed:Stopped");
    let late = bench.id("late");
    (bench.member("late").node, bench.member("warm").node) = (None, None);
    assert!(bench.wait(9).directives.is_empty());
    assert_eq!(bench.wait(1).directives.into_keys().collect::<Vec<_>>(), [late]);
}

#[test]
fn repairs_back_off_while_replacements_fail_too() {
    let mut bench = Bench::new(10, json!({"repair": {}}));
    let (mut sick, mut waits) = (["a0".to_owned(), "a1".to_owned()], Vec::new());
    for round in 0..3 {
        for name in &sick {
            bench.fail(name);
        }
        // Minutes until the first of the two is repaired, and until both are.
        let mut minutes = 0;
        for wanted in [1, 2] {
            while bench.retiring().len() < wanted {
                bench.wait(1);
                minutes += 1;
            }
            waits.push(minutes);
        }
        for (at, name) in sick.iter_mut().enumerate() {
            let new = format!("r{round}{at}");
            bench.replace(name, &new);
            *name = new;
        }
        bench.settle();
    }
    assert_eq!(waits, [5, 5, 10, 10, 15, 15]);
}

#[test]
fn a_replacement_that_fails_a_little_later_does_not_reset_the_backoff() {
    let mut bench = Bench::new(10, json!({"repair": {}}));
    bench.fail("a0");
    bench.fail("a1");
    bench.wait(5);
    bench.replace("a0", "early");
    bench.replace("a1", "late");
    bench.fail("early");
    bench.wait(1);
    bench.fail("late");
    bench.wait(9);
    bench.wait(1);
    assert_eq!(bench.retiring(), ["early"]);
    bench.replace("early", "new");
    bench.settle();
    assert_eq!(bench.progress(), "RepairBackoff: late replaced a repaired node, and waits until 2030-01-15T10:21:00Z");
}
