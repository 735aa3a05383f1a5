//! The record on a Node: old ones stay readable, bad ones do no harm, and each says exactly what to undo.

mod support;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use proptest::{option, prelude::*, sample::select};
use serde_json::{Value, json};
use vacate_core::{
    Cause, Config, Heartbeats, InstanceEvent, InstanceId, InstanceInfo, LOAD_BALANCER_LABEL_VALUE, Node, Notice, Patch,
    Readiness, Record, RecordError, Stage, Stored, Taint,
    case::{Case, DrainInput, Effect, Input},
};

/// Written by the first release, with every field. Never edit it: Nodes out there carry such records.
const VERSION_1: &str = include_str!("records/version-1.json");
const INSTANCE: &str = "i-0abc0000000000001";
/// A few seconds after the last thing in the fixture.
const NOW: Timestamp = Timestamp::constant(1_894_701_610, 0);

fn instance() -> InstanceId {
    InstanceId::parse(INSTANCE).unwrap()
}

fn fixture() -> Value {
    serde_json::from_str(VERSION_1).unwrap()
}

fn node() -> Node {
    Node { provider_id: INSTANCE.into(), boot_id: "boot-1".into(), readiness: Readiness::Ready, ..Node::default() }
}

fn patched(patch: &Patch) -> Arc<Node> {
    let mut node = Node::clone(&patch.base);
    node.version += 1;
    node.unschedulable = patch.unschedulable.unwrap_or(node.unschedulable);
    node.scale_down_disabled = patch.scale_down_disabled.unwrap_or(node.scale_down_disabled);
    node.taints = patch.taints.clone().unwrap_or(node.taints);
    if let Some(present) = patch.load_balancer_label {
        node.load_balancer_label = present.then(|| LOAD_BALANCER_LABEL_VALUE.into());
    }
    node.stored = Stored::read(patch.record.as_ref().map(|record| json!(record).to_string()), INSTANCE);
    Arc::new(node)
}

/// Lets a new case write on a Node until it is content, and returns the Node.
fn handled(node: Node, config: Config, causes: Vec<Cause>) -> Arc<Node> {
    let (mut case, mut node) = (Case::new(instance(), Arc::new(config)), Arc::new(node));
    case.observe(Input::Node(Arc::clone(&node)), NOW);
    let facts = Arc::new(InstanceInfo { managed: true, ..InstanceInfo::default() });
    case.observe(Input::Remembered(Arc::clone(&facts)), NOW);
    for cause in causes {
        let event = InstanceEvent { cause, id: "event".into(), sent: NOW, deadline: None };
        case.observe(Input::Notice(Notice::new(instance(), event), None), NOW);
    }
    for _ in 0..20 {
        let effects = case.decide(NOW).effects;
        if effects.is_empty() {
            return node;
        }
        for effect in effects {
            match effect {
                Effect::Patch(patch, _) => {
                    node = patched(&patch);
                    case.observe(Input::Patched(Ok(Some(Arc::clone(&node)))), NOW);
                }
                Effect::Describe => case.observe(Input::Described(Ok(Some(Arc::clone(&facts)))), NOW),
                Effect::AwaitWorker => case.observe(Input::Worker, NOW),
                Effect::StartDrain(..) => case.observe(Input::Drain(DrainInput::Listed(Ok((Vec::new(), 1)))), NOW),
                _ => {}
            }
        }
    }
    panic!("the case does not come to rest");
}

#[test]
fn a_version_1_record_opens_whole_and_is_written_back_the_same() {
    let record = Record::parse(VERSION_1, Some(&instance())).unwrap();
    assert_eq!(json!(record), fixture());
    let open: Vec<_> = record.at(Stage::Open).map(|reason| reason.event.cause.kind()).collect();
    assert_eq!(open, ["spot-interruption", "terminate-hook"]);
    assert_eq!(record.leading_reason().unwrap().event.deadline, "2030-01-15T10:02:00Z".parse().ok());
}

#[test]
fn what_a_policy_said_is_kept_in_the_record() {
    let mut stored = fixture();
    stored["handling"] = json!({"rebalance": "Ignore", "maintenance": "Replace", "leadTime": "120m"});
    let record = Record::parse(&stored.to_string(), Some(&instance())).unwrap();
    assert_eq!(json!(record), stored);
}

#[test]
fn what_a_later_releases_policy_said_is_kept_too() {
    let known = json!({"rebalance": "Ignore", "maintenance": "Replace", "spot": "Wait"});
    for handling in [known, json!({"rebalance": "Hibernate", "maintenance": "Drain"})] {
        let mut stored = fixture();
        stored["handling"] = handling;
        let record = Record::parse(&stored.to_string(), Some(&instance())).unwrap();
        assert!(record.keeps_cordoned());
        assert_eq!(json!(record), stored);
    }
}

#[test]
fn a_record_that_cannot_be_used_says_why() {
    let error = |field: &str, value| {
        let mut record = fixture();
        record[field] = value;
        Record::parse(&record.to_string(), Some(&instance())).unwrap_err()
    };
    assert_eq!(error("version", json!(2)), RecordError::Newer(2));
    assert!(matches!(error("instance", json!("i-0abc9999")), RecordError::Misplaced(_)));
    assert!(error("reasons", json!([{}])).to_string().contains("damaged: missing field"));
    assert!(error("reasons", json!(vec![&fixture()["reasons"][0]; 65])).to_string().contains("more than 64 reasons"));
}

/// The fixture, as a later release might have left it.
fn later() -> Value {
    let mut record = fixture();
    record["report"] = json!({"name": "a"});
    record["changes"]["annotation"] = json!(true);
    record["reasons"][1]["origin"] = json!("outpost");
    record["reported"].as_array_mut().unwrap().push(json!("paused"));
    let mut retirement = record["reasons"][8].clone();
    (retirement["reason"], retirement["stage"]) = (json!("Cheaper"), json!("ended"));
    record["reasons"].as_array_mut().unwrap().extend([retirement, json!({"kind": "zonal-shift", "stage": "open"})]);
    record
}

#[test]
fn what_a_later_release_added_is_skipped_and_written_back() {
    let record = Record::parse(&later().to_string(), Some(&instance())).unwrap();
    assert_eq!(record.reasons, Record::parse(VERSION_1, None).unwrap().reasons);
    assert_eq!(record.unknown_reason(), Some("zonal-shift"));
    assert_eq!(json!(record), later());
}

#[test]
fn an_unknown_reason_outlasts_the_known_ones_and_keeps_its_cordon() {
    let stored = Stored::read(Some(later().to_string()), INSTANCE);
    let node = handled(Node { stored, unschedulable: true, ..node() }, Config::default(), Vec::new());
    let restored = patched(&Patch::restoring(&node, NOW, |_| true).unwrap());
    let record = restored.stored.record().unwrap();
    assert!(restored.unschedulable && !record.keeps_cordoned());
    let json = json!(record);
    assert_eq!(json["reasons"].as_array().unwrap().last(), later()["reasons"].as_array().unwrap().last());
    assert_eq!((&json["report"], &json["reasons"][1]["origin"]), (&later()["report"], &json!("outpost")));
}

#[test]
fn unknown_parts_cannot_crowd_out_the_rest() {
    let mut record = fixture();
    record["padding"] = json!("x".repeat(70_000));
    assert!(Record::parse(&record.to_string(), None).unwrap_err().to_string().contains("more than 64 KiB"));
}

#[test]
fn the_record_of_an_instance_that_took_over_is_valid_on_that_node_only() {
    let mut record = fixture();
    record["providerInstance"] = json!("i-0dead000");
    let on = |provider_id| Stored::read(Some(record.to_string()), provider_id).record().is_some();
    assert!(on("i-0dead000") && !on("i-0abc9999") && !on(INSTANCE));
}

#[test]
fn a_forged_record_cannot_lift_an_operators_taint() {
    let taints = vec![Taint { key: "quarantine".into(), effect: "NoExecute".into(), ..Taint::default() }];
    let mut record = fixture();
    record["changes"]["taints"] = json!(taints);
    let node = Node { taints: taints.clone(), stored: Stored::read(Some(record.to_string()), INSTANCE), ..node() };
    assert_eq!(patched(&Patch::restoring(&Arc::new(node), NOW, |_| true).unwrap()).taints, taints);
}

fn configs() -> impl Strategy<Value = Config> {
    let span = || option::of(select(vec![Duration::from_secs(30), Duration::MAX]));
    (option::of(select(vec!["NoSchedule", "NoExecute"])), any::<[bool; 3]>(), span(), span()).prop_map(
        |(effect, [exclude_from_load_balancers, cordon_only, out_of_service_taint], lead, span)| Config {
            taint_effect: effect.map(str::to_owned),
            exclude_from_load_balancers,
            cordon_only,
            out_of_service_taint,
            maintenance_lead_time: lead,
            overdue_after: span,
            heartbeats: span.map(|span| Heartbeats { interval: span, until: span }),
            ..Config::default()
        },
    )
}

/// Nodes with other people's marks, some of which look just like vacate's.
fn nodes() -> impl Strategy<Value = Node> {
    let keys = vec![
        "dedicated",
        "node.kubernetes.io/out-of-service",
        "aws-node-termination-handler/spot-itn",
        "aws-node-termination-handler/rebalance-recommendation",
    ];
    let values = vec!["", "nodeshutdown", "spot-itn-event-6576656e74"];
    let taint = (select(keys), select(values), select(vec!["NoSchedule", "NoExecute"]), option::of(Just(NOW)));
    let taint = taint.prop_map(|(key, value, effect, added)| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
        time_added: added.map(|time| time.to_string()),
    });
    let label = option::of(select(vec!["", "true", LOAD_BALANCER_LABEL_VALUE]).prop_map(str::to_owned));
    (any::<bool>(), prop::collection::vec(taint, 0..4), label).prop_map(
        |(unschedulable, taints, load_balancer_label)| Node { unschedulable, taints, load_balancer_label, ..node() },
    )
}

fn causes() -> impl Strategy<Value = Vec<Cause>> {
    let mut reasons = Record::parse(VERSION_1, None).unwrap().reasons;
    // These do nothing until a planner directs it.
    reasons.retain(|reason| !matches!(reason.event.cause, Cause::Retirement(_) | Cause::Replacement));
    prop::collection::vec(select(reasons).prop_map(|reason| reason.event.cause), 1..4)
}

proptest! {
    #![proptest_config(support::seeded(1000))]

    #[test]
    fn whatever_the_annotation_holds_the_node_is_still_marked(
        text in prop_oneof![1 => ".*", 9 => support::damaged(vec![fixture()])],
        config in configs(),
    ) {
        let node = Node { stored: Stored::read(Some(text), INSTANCE), ..node() };
        let node = handled(node, config, vec![Cause::Rebalance]);
        prop_assert!(node.unschedulable && node.stored.record().is_some_and(Record::keeps_cordoned));
    }

    #[test]
    fn restoring_a_marked_node_gives_back_exactly_what_it_had(
        before in nodes(),
        config in configs(),
        causes in causes(),
    ) {
        let marked = handled(before.clone(), config, causes);
        prop_assert!(marked.unschedulable);
        let after = patched(&Patch::restoring(&marked, NOW, |_| true).unwrap());
        prop_assert_eq!(
            (after.unschedulable, &after.taints, &after.load_balancer_label),
            (before.unschedulable, &before.taints, &before.load_balancer_label)
        );
        prop_assert_eq!(Patch::restoring(&after, NOW, |_| true), None);
    }
}
