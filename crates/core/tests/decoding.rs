//! What each kind of message decodes to, and what is said of a malformed one.

mod support;

use std::{collections::BTreeMap, fs};

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use vacate_core::{Cause, Decoded, Notice, decode};

const ARRIVED: Timestamp = Timestamp::constant(2_000_000_000, 0);

/// Each sample with its notices: the end of the instance id, the kind, its particulars and the deadline.
const OUTCOMES: &[(&str, &[&str])] = &[
    ("asg-launch", &["0f launch-hook workers/join"]),
    ("asg-launch-direct", &["10 launch-hook workers/join"]),
    ("asg-launch-from-warm-pool", &["0d launch-hook workers/join"]),
    ("asg-launch-to-warm-pool", &["11 launch-hook workers/join to the warm pool"]),
    ("asg-terminate", &["0b terminate-hook workers/drain"]),
    ("asg-terminate-direct", &["0b terminate-hook workers/drain"]),
    ("asg-terminate-from-warm-pool", &["0e terminate-hook workers/drain"]),
    ("asg-terminate-sns", &["0c terminate-hook workers/drain"]),
    ("asg-terminate-to-warm-pool", &["0d terminate-hook workers/drain to the warm pool"]),
    ("asg-test", &[]),
    ("asg-test-sns", &[]),
    ("capacity-reservation-interruption", &["0a capacity-reservation-interruption by 2030-01-15T10:01:58Z"]),
    ("health-backup", &[]),
    ("health-closed", &["13 scheduled-change by 2030-01-29T04:00:00Z withdrawn"]),
    ("health-dedicated-host", &[]),
    ("health-entity-arn", &["30 scheduled-change by 2030-01-29T04:00:00Z"]),
    ("health-issue", &[]),
    ("health-minimal", &["17 scheduled-change by 2030-01-29T04:00:00Z"]),
    (
        "health-multiple",
        &[
            "14 scheduled-change by 2030-01-29T04:00:00Z",
            "15 scheduled-change by 2030-01-29T04:00:00Z",
            "16 scheduled-change by 2030-01-29T04:00:00Z withdrawn",
        ],
    ),
    ("health-other-service", &[]),
    ("health-retirement", &["13 scheduled-change by 2030-01-29T04:00:00Z"]),
    ("other-asg-notification-sns", &[]),
    ("other-asg-terminate-successful", &[]),
    ("other-cloudtrail", &[]),
    ("other-spot-fulfillment", &[]),
    ("rebalance", &["04 rebalance"]),
    ("spot-hibernate", &["03 spot-interruption Hibernate by 2030-01-15T10:00:00Z"]),
    ("spot-stop", &["02 spot-interruption Stop by 2030-01-15T10:02:00Z"]),
    ("spot-terminate", &["01 spot-interruption Terminate by 2030-01-15T10:02:00Z"]),
    ("spot-terminate-sns", &["12 spot-interruption Terminate by 2030-01-15T10:02:00Z"]),
    ("state-running", &[]),
    ("state-shutting-down", &["07 state-change shutting-down by 2030-01-15T10:00:00Z"]),
    ("state-stopped", &["06 state-change stopped by 2030-01-15T10:00:00Z"]),
    ("state-stopping", &["05 state-change stopping by 2030-01-15T10:00:00Z"]),
    ("state-terminated", &["08 state-change terminated by 2030-01-15T10:00:00Z"]),
];

fn samples() -> BTreeMap<String, String> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/messages")).unwrap();
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "json"));
    paths.map(|path| (path.file_stem().unwrap().display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

fn edited(sample: &str, pointer: &str, value: Value) -> String {
    let mut body: Value = serde_json::from_str(&samples()[sample]).unwrap();
    *body.pointer_mut(pointer).unwrap() = value;
    body.to_string()
}

fn notices(body: &str) -> Vec<Notice> {
    match decode(body, ARRIVED).unwrap() {
        Decoded::Notices(notices) => notices,
        Decoded::Irrelevant(_) => Vec::new(),
    }
}

fn describe(Notice { instance, event, withdrawn, .. }: &Notice) -> String {
    let particulars = match &event.cause {
        Cause::SpotInterruption { action } => format!(" {action:?}"),
        Cause::StateChange { state } => format!(" {}", state.name()),
        Cause::TerminateHook(hook) | Cause::LaunchHook(hook) => {
            format!(" {}/{}{}", hook.group, hook.name, if hook.to_warm_pool { " to the warm pool" } else { "" })
        }
        _ => String::new(),
    };
    let instance = instance.as_str().strip_prefix("i-0abc00000000000").unwrap();
    let deadline = event.deadline.map(|deadline| format!(" by {deadline}")).unwrap_or_default();
    format!("{instance} {}{particulars}{deadline}{}", event.cause.kind(), if *withdrawn { " withdrawn" } else { "" })
}

#[test]
fn every_sample_gets_its_outcome() {
    let samples = samples();
    assert!(samples.keys().eq(OUTCOMES.iter().map(|(name, _)| name)), "every sample needs an outcome");
    let sent: Timestamp = "2030-01-15T10:00:00Z".parse().unwrap();
    for (name, expected) in OUTCOMES {
        let notices = notices(&samples[*name]);
        assert_eq!(notices.iter().map(describe).collect::<Vec<_>>(), *expected, "{name}");
        assert!(notices.iter().all(|notice| notice.event.sent.as_second() == sent.as_second()), "{name}");
    }
}

#[test]
fn wrapping_by_sns_changes_nothing() {
    for (name, body) in samples().iter().filter(|(name, _)| !name.ends_with("-sns")) {
        let wrapped = json!({"Type": "Notification", "Message": body}).to_string();
        assert_eq!(decode(&wrapped, ARRIVED).unwrap(), decode(body, ARRIVED).unwrap(), "{name}");
    }
}

#[test]
fn a_lifecycle_action_has_the_same_token_by_each_route() {
    for name in ["asg-terminate", "asg-terminate-direct"] {
        assert_eq!(notices(&samples()[name])[0].token.as_deref(), Some("db3b5a9c-728f-405f-9509-de6343f9c25b"));
    }
}

#[test]
fn an_event_without_a_usable_time_counts_from_its_arrival() {
    let event = notices(&edited("spot-terminate", "/time", json!("soon"))).remove(0).event;
    assert_eq!((event.sent, event.deadline), (ARRIVED, Some(Timestamp::constant(2_000_000_120, 0))));
}

#[test]
fn health_names_an_instance_by_id_or_arn_in_its_entities_or_else_its_resources() {
    const ID: &str = "i-0abc0000000000031";
    let named = |entities: Value, resources: Value| {
        let mut body: Value = serde_json::from_str(&samples()["health-entity-arn"]).unwrap();
        (body["detail"]["affectedEntities"], body["resources"]) = (entities, resources);
        notices(&body.to_string()).iter().map(|notice| notice.instance.to_string()).collect::<Vec<_>>()
    };
    for (name, expected) in [
        (ID.to_owned(), &[ID][..]),
        (format!("arn:aws:ec2:us-east-1:123456789012:instance/{ID}"), &[ID]),
        (format!("arn:aws-cn:ec2:cn-north-1:123456789012:instance/{ID}"), &[ID]),
        (format!("arn:aws-us-gov:ec2:us-gov-west-1:123456789012:instance/{ID}"), &[ID]),
        (format!("arn:aws:ssm:us-east-1:123456789012:managed-instance/{ID}"), &[]),
        (format!("arn:aws:ec2:us-east-1:123456789012:instance/{ID}/more"), &[]),
        (format!("other:instance/{ID}"), &[]),
        ("arn:aws:ec2:us-east-1:123456789012:instance/*".to_owned(), &[]),
    ] {
        assert_eq!(named(json!([{"entityValue": name}]), json!([])), expected, "{name}");
        assert_eq!(named(json!(null), json!([7, name, name])), expected, "{name}");
        assert_eq!(named(json!([{"entityValue": name}, {"entityValue": ID}]), json!(["i-0abc0032"])), [ID], "{name}");
    }
}

#[test]
fn a_closed_health_event_is_withdrawn_for_its_resources() {
    let notices = notices(&edited("health-closed", "/detail/affectedEntities", json!([])));
    assert_eq!(notices.iter().map(|notice| notice.withdrawn).collect::<Vec<_>>(), [true]);
}

#[test]
fn a_planned_lifecycle_event_asks_for_no_drain() {
    for sample in ["health-entity-arn", "health-retirement"] {
        assert_eq!(notices(&edited(sample, "/detail/eventTypeCode", json!("AWS_EC2_PLANNED_LIFECYCLE_EVENT"))), []);
    }
}

#[test]
fn a_malformed_body_names_its_cause() {
    let spot = |pointer, value| edited("spot-terminate", pointer, value);
    let hook = |pointer, value| edited("asg-terminate-direct", pointer, value);
    let health = |pointer, value| edited("health-retirement", pointer, value);
    for (body, cause) in [
        (String::new(), "not JSON: EOF"),
        ("{\n\"source\": }".into(), "line 2 column 11"),
        ("[".repeat(1 << 20), "recursion limit"),
        ("[]".into(), "neither an EventBridge event"),
        ("{}".into(), "neither an EventBridge event"),
        (spot("/source", json!(null)), "`source` is missing"),
        (spot("/detail", json!(7)), "`detail` is not an object: 7"),
        (spot("/detail/instance-id", json!("")), "`instance-id` is missing"),
        (spot("/detail/instance-id", json!("i-*")), "`instance-id` is not an EC2 instance id: \"i-*\""),
        (edited("state-stopped", "/detail/state", json!(null)), "`state` is missing"),
        (hook("/LifecycleHookName", json!("")), "`LifecycleHookName` is missing"),
        (hook("/AutoScalingGroupName", json!("g".repeat(2000))), "`AutoScalingGroupName` is not a short string"),
        (hook("/LifecycleTransition", json!("sideways")), "not a launch or a termination: sideways"),
        (health("/detail/startTime", json!("Tuesday")), "`startTime` is not a date: \"Tuesday\""),
        (health("/detail/affectedEntities", json!({})), "`affectedEntities` is not a list"),
        (edited("spot-terminate-sns", "/Message", json!("hello")), "SNS notification's `Message`: not JSON"),
        (json!({"Type": "SubscriptionConfirmation"}).to_string(), "waits to be confirmed"),
    ] {
        let error = decode(&body, ARRIVED).expect_err(cause).to_string();
        assert!(error.contains(cause), "`{error}` does not say `{cause}`");
    }
}

fn bodies() -> impl Strategy<Value = String> {
    let damaged = || support::damaged(samples().values().map(|body| serde_json::from_str(body).unwrap()).collect());
    prop_oneof![
        1 => ".*",
        1 => (damaged(), 0..1500_usize).prop_map(|(body, length)| body.chars().take(length).collect()),
        2 => damaged().prop_map(|body| json!({"Message": body}).to_string()),
        6 => damaged(),
    ]
}

proptest! {
    #![proptest_config(support::seeded(3000))]

    #[test]
    fn any_body_gives_notices_or_a_short_explanation(body in bodies()) {
        match decode(&body, ARRIVED) {
            Ok(Decoded::Notices(notices)) => prop_assert!(!notices.is_empty()),
            Ok(Decoded::Irrelevant(why)) => prop_assert!((1..300).contains(&why.len())),
            Err(error) => prop_assert!((1..300).contains(&error.to_string().len())),
        }
    }
}
