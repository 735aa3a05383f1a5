//! When planned work may start. The bench begins on a Tuesday at 10:00 UTC.

use serde_json::{Value, json};
use vacate_core::{Lifecycle, policy::Directive};

use crate::{
    bench::{Bench, queued, rolling},
    cluster::Cluster,
};

/// An hour a day, from this one.
pub fn daily(hour: u8, reasons: &[&str]) -> Value {
    json!({"schedule": format!("0 {hour} * * *"), "duration": "1h", "reasons": reasons})
}

fn within(windows: Value, mut spec: Value) -> Value {
    spec["windows"] = windows;
    spec
}

#[test]
fn a_roll_waits_for_the_nearest_window_and_says_when_that_opens() {
    let weekend = json!({"schedule": "0 0 * * sat", "duration": "48h", "timeZone": "Europe/Paris"});
    let yearly = json!({"schedule": "@yearly", "duration": "1h"});
    let mut bench = Bench::new(3, within(json!([yearly, weekend]), rolling(1, json!({}))));
    bench.settle();
    assert_eq!(bench.progress(), "OutsideWindow: the next window for Drifted opens at 2030-01-18T23:00:00Z");

    bench.wait(85 * 60 - 1);
    assert!(bench.retiring().is_empty());
    bench.wait(1);
    assert_eq!(bench.retiring(), ["a0"]);
}

#[test]
fn a_node_goes_for_a_reason_whose_window_is_open_or_that_has_none() {
    for (windows, expected) in [
        (json!([daily(12, &["Drifted"])]), Some("Expired")),
        (json!([daily(12, &["Expired"])]), Some("Drifted")),
        (json!([daily(12, &[]), daily(10, &["Expired"])]), Some("Expired")),
        (json!([daily(12, &[]), daily(10, &["Empty"])]), None),
    ] {
        let mut bench = Bench::new(1, within(windows.clone(), rolling(1, json!({"maxAge": "1h"}))));
        bench.settle();
        let reason = bench.status().in_progress.first().map(|it| format!("{:?}", it.reason));
        assert_eq!(reason.as_deref(), expected, "{windows}");
    }
}

#[test]
fn a_closing_window_lifts_early_cordons_and_lets_work_under_way_end() {
    let terms = json!({"earlyCordon": true, "readyTimeout": "2h"});
    let mut bench = Bench::new(3, within(json!([daily(10, &[])]), rolling(1, terms)));
    bench.settle();
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("new");
    assert_eq!(queued(&bench.settle()), 2);

    let plan = bench.wait(60);
    assert_eq!(queued(&plan), 0);
    assert!(matches!(plan.directives[&bench.id("a0")], Directive::Proceed(_)));
    bench.member("a0").lifecycle = Lifecycle::Out;
    assert_eq!(queued(&bench.settle()), 0);
    assert_eq!(bench.progress(), "OutsideWindow: the next window for Drifted opens at 2030-01-16T10:00:00Z");
}

#[test]
fn the_failed_replacement_of_a_node_in_standby_is_replaced_outside_the_window() {
    let mut bench = Bench::new(2, within(json!([daily(10, &[])]), rolling(1, json!({}))));
    bench.settle();
    bench.member("a0").lifecycle = Lifecycle::Standby;
    bench.launch("bad");
    bench.fail("bad");
    bench.wait(60);
    bench.groups[0].launch = Some(crate::bench::template(3));
    bench.settle();
    assert_eq!(bench.retiring(), ["a0", "bad"]);
}

#[test]
fn repairs_and_notices_do_not_wait() {
    let spec = json!({"windows": [daily(12, &[])], "repair": {}, "rebalance": {"action": "Replace"}});
    let mut bench = Bench::new(5, spec);
    bench.fail("a0");
    bench.record("a1", "scheduled", json!({"kind": "rebalance"}));
    bench.wait(5);
    assert_eq!(bench.retiring(), ["a0", "a1"]);
}

#[test]
fn observing_and_scale_down_keep_to_windows() {
    let spec = json!({"mode": "Observe", "windows": [daily(12, &[])], "scaleDown": {"after": "0s"}});
    let mut cluster = Cluster::new(&[0, 1], spec);
    cluster.wait(0);
    assert_eq!(cluster.bench.progress(), "OutsideWindow: the next window for Empty opens at 2030-01-15T12:00:00Z");
    cluster.wait(120);
    assert_eq!(cluster.bench.progress(), "Observing: would retire a0 (Empty)");
}

#[test]
fn an_invalid_window_is_named() {
    for (field, value, complaint) in [
        ("schedule", json!("at night"), "spec.windows[1]: schedule `at night` is not five cron fields"),
        ("schedule", json!("0 0 31 2 *"), "spec.windows[1]: schedule `0 0 31 2 *` never comes"),
        ("duration", json!("0s"), "spec.windows[1]: duration must be longer"),
        ("duration", json!("long"), "spec.windows[1].duration"),
        ("timeZone", json!("Mars/Olympus"), "spec.windows[1]: timeZone `Mars/Olympus` is unknown"),
        ("reasons", json!(["Unhealthy"]), "spec.windows[1]: reasons has Unhealthy"),
    ] {
        let mut windows = json!([{"schedule": "0 0 29 2 *", "duration": "1h"}, daily(10, &[])]);
        windows[1][field] = value;
        let mut bench = Bench::new(1, within(windows, rolling(1, json!({}))));
        bench.settle();
        assert!(bench.progress().starts_with(&format!("Invalid: {complaint}")), "{}", bench.progress());
    }
}
