//! From an answer to notices.

use std::time::Duration;

use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};
use strum::VariantArray;
use vacate_core::{
    Cause, Node, Notice, SpotAction, TimeExt,
    sources::MetadataItem::{self, LifecycleState, Maintenance, Rebalance, Spot},
};

use crate::{
    rig::{Rig, START, entry, imds, instance},
    support,
};

const SPOT: &str = r#"{"action": "stop", "time": "2030-01-15T10:02:00Z"}"#;
const REBALANCE: &str = r#"{"noticeTime": "2030-01-15T09:59:00Z"}"#;

fn read(item: MetadataItem, body: &str, node: &Node) -> Vec<Result<Notice, String>> {
    item.notices(body, &instance(), node, START).into_iter().map(|it| it.map_err(|it| it.message)).collect()
}

fn only(item: MetadataItem, body: &str) -> Notice {
    let [notice] = read(item, body, &Node::default()).try_into().unwrap();
    notice.unwrap()
}

#[test]
fn a_spot_warnings_time_is_its_deadline() {
    let event = only(Spot, SPOT).event;
    assert_eq!(event.cause, Cause::SpotInterruption { action: SpotAction::Stop });
    assert_eq!((event.sent, event.deadline), (START, Some(START.plus(Duration::from_secs(120)))));
}

#[test]
fn an_id_has_nths_form_and_is_the_same_at_every_poll() {
    for (item, body, prefix) in [
        (Spot, SPOT, "spot-itn-"),
        (Rebalance, REBALANCE, "rebalance-recommendation-"),
        (LifecycleState, "Terminated\n", "target-lifecycle-state-terminated-"),
    ] {
        let id = only(item, body).event.id;
        let later = item.notices(body, &instance(), &Node::default(), START.plus(Duration::from_secs(2)));
        assert_eq!(later[0].as_ref().unwrap().event.id, id);
        assert_eq!(id.strip_prefix(prefix).map(str::len), Some(64), "{id}");
    }
}

#[test]
fn no_lifecycle_state_but_terminated_is_a_notice() {
    for state in ["InService", "Standby", "Detached", "Warmed:Terminated", "Warmed:Stopped", "terminated", ""] {
        assert_eq!(read(LifecycleState, state, &Node::default()), []);
    }
}

#[test]
fn a_strange_body_is_an_error() {
    let halves = [r#"{"action": "terminate"}"#, r#"{"action": "reboot", "time": "2030-01-15T10:02:00Z"}"#];
    let arrays = [r#"["stop", "2030-01-15T10:02:00Z"]"#, r#"["2030-01-15T10:02:00Z"]"#];
    for body in ["", "null", "{}", "<html>404</html>", r#"{"noticeTime": 0}"#].iter().chain(&halves).chain(&arrays) {
        for item in [Spot, Rebalance, Maintenance] {
            let read = read(item, body, &Node::default());
            assert!(!read.is_empty() && read.iter().all(Result::is_err), "{item:?} {body}: {read:?}");
        }
    }
}

#[test]
fn maintenance_is_read_with_a_day_of_one_digit_or_two() {
    for day in ["2", "02"] {
        let mut listed = entry("instance-event-1", "active", START);
        listed["NotBefore"] = json!(format!("{day} Feb 2030 09:00:43 GMT"));
        listed["NotAfter"] = json!("12 Feb 2030 09:17:23 GMT");
        let event = only(Maintenance, &json!([listed]).to_string()).event;
        let Cause::ScheduledChange(maintenance) = event.cause else { panic!("{event:?}") };
        assert_eq!(
            [event.deadline, maintenance.end],
            ["2030-02-02T09:00:43Z", "2030-02-12T09:17:23Z"].map(|it| it.parse().ok())
        );
        assert_eq!(maintenance.ec2_event_id.as_deref(), Some("instance-event-1"));
    }
}

#[test]
fn only_a_finished_entry_or_a_well_formed_list_without_it_withdraws_maintenance() {
    let [ours, other] = ["ours", "other"].map(|id| entry(id, "active", START.plus(Duration::from_hours(48))));
    let mut rig = Rig::new([imds()]);
    rig.poll(Maintenance, &json!([ours]).to_string());
    rig.run();
    let with = |field: &str, value: Value| {
        let mut changed = ours.clone();
        changed[field] = value;
        changed
    };
    for (list, expected) in [
        (json!([]), "-ours"),
        (json!([other]), "-ours +other"),
        (json!([with("State", json!("canceled"))]), "-ours"),
        (json!([with("State", json!("completed"))]), "-ours"),
        (json!([with("Description", json!("[Completed] scheduled reboot"))]), "-ours"),
        (json!([with("State", json!("postponed"))]), "error"),
        (json!([with("NotBefore", json!("soon")), other]), "error +other"),
        (json!([with("EventId", Value::Null)]), "error"),
        (json!([with("EventId", json!("no taint's value"))]), "error"),
        (json!([7]), "error"),
        (Value::Null, "error"),
    ] {
        let word = |it: Notice| format!("{}{}", if it.withdrawn { '-' } else { '+' }, it.event.id);
        let read =
            read(Maintenance, &list.to_string(), &rig.node).into_iter().map(|it| it.map_or("error".into(), word));
        assert_eq!(read.collect::<Vec<_>>().join(" "), expected, "{list}");
    }
}

proptest! {
    #![proptest_config(support::seeded(500))]

    #[test]
    fn whatever_the_service_says_the_record_stays_readable_and_comes_to_rest(
        item in select(MetadataItem::VARIANTS),
        body in support::damaged(vec![
            serde_json::from_str(SPOT).unwrap(),
            serde_json::from_str(REBALANCE).unwrap(),
            json!([entry("a", "active", START), entry("b", "canceled", START)]),
        ]),
    ) {
        let mut rig = Rig::new([imds()]);
        rig.poll(item, &body);
        rig.run();
        rig.poll(item, &body);
        prop_assert_eq!(rig.run(), 0);
        prop_assert!(!rig.node.unschedulable || rig.node.stored.record().is_some());
    }
}
