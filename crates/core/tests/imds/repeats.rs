//! The service repeats an event for as long as it lasts, which may be for weeks.

use std::time::Duration;

use serde_json::json;
use vacate_core::{
    Mode, Outcome, Patch, TimeExt,
    sources::MetadataItem::{self, LifecycleState, Maintenance, Rebalance, Spot},
};

use crate::rig::{Rig, START, entry, imds};

const HOUR: Duration = Duration::from_hours(1);

/// Whether the node is cordoned after a restart of the process and two polls.
fn cordoned_after(rig: &mut Rig, pause: Duration, item: MetadataItem, body: &str) -> bool {
    rig.restart(Mode::Imds);
    rig.run_after(pause);
    for _ in 0..2 {
        rig.poll(item, body);
        rig.run();
    }
    rig.node.unschedulable
}

fn outcomes(rig: &Rig) -> Vec<Outcome> {
    rig.outcomes.iter().map(|(_, outcome)| *outcome).collect()
}

#[test]
fn maintenance_that_outlasts_a_reboot_drains_again_only_in_its_last_hour() {
    let (mut rig, list) = (Rig::new([imds()]), json!([entry("a", "active", START.plus(HOUR * 14 * 24))]).to_string());
    assert!(cordoned_after(&mut rig, Duration::ZERO, Maintenance, &list));
    assert!(cordoned_after(&mut rig, Duration::ZERO, Maintenance, &list));
    rig.edit_node(|node| node.boot_id = "1".into());
    for _ in 0..14 * 24 - 2 {
        assert!(!cordoned_after(&mut rig, HOUR.saturating_sub(Duration::from_secs(30)), Maintenance, &list));
    }
    assert_eq!(outcomes(&rig), [Outcome::Drained, Outcome::Restored]);
    assert!(cordoned_after(&mut rig, HOUR, Maintenance, &list));
}

#[test]
fn maintenance_that_the_reboot_was_for_never_drains_again() {
    let (mut rig, list) = (Rig::new([imds()]), json!([entry("a", "active", START.plus(HOUR))]).to_string());
    assert!(cordoned_after(&mut rig, Duration::ZERO, Maintenance, &list));
    rig.run_after(HOUR);
    rig.edit_node(|node| node.boot_id = "1".into());
    for hours in [0, 3, 24, 30 * 24] {
        assert!(!cordoned_after(&mut rig, HOUR * hours, Maintenance, &list));
    }
}

#[test]
fn a_restored_node_is_cordoned_for_a_new_recommendation_only() {
    let (mut rig, body) = (Rig::new([imds()]), |time| json!({"noticeTime": time}).to_string());
    assert!(cordoned_after(&mut rig, Duration::ZERO, Rebalance, &body(START)));
    rig.apply(&Patch::restoring(&rig.node, rig.now, |_| true).unwrap());
    assert!(!cordoned_after(&mut rig, HOUR * 30 * 24, Rebalance, &body(START)));
    let now = rig.now;
    assert!(cordoned_after(&mut rig, Duration::ZERO, Rebalance, &body(now)));
}

#[test]
fn a_reboot_does_not_avert_a_scale_in() {
    let mut rig = Rig::new([imds()]);
    assert!(cordoned_after(&mut rig, Duration::ZERO, LifecycleState, "Terminated"));
    assert!(cordoned_after(&mut rig, HOUR, LifecycleState, "Terminated"));
    assert_eq!(outcomes(&rig), [Outcome::Drained]);
    rig.edit_node(|node| node.boot_id = "1".into());
    assert!(cordoned_after(&mut rig, Duration::ZERO, LifecycleState, "Terminated"));
}

#[test]
fn an_instance_that_resumes_from_hibernation_is_restored() {
    let (mut rig, body) = (Rig::new([imds()]), json!({"action": "hibernate", "time": START}).to_string());
    assert!(cordoned_after(&mut rig, Duration::ZERO, Spot, &body));
    rig.run_after(HOUR);
    assert_eq!(outcomes(&rig), [Outcome::Drained, Outcome::Restored]);
}
