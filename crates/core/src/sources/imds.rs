//! What an instance's metadata service says is about to happen to it. An event has the same id at every poll.
//!
//! Maintenance ends when it is listed as cancelled or completed, or is missing from a well-formed list; a failed poll
//! ends nothing. A scale-in to a warm pool yields no notice.

use std::{fmt::Display, time::Duration};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use strum::VariantArray;

use crate::{
    CallResult, Cause, Failure, FailureKind, InstanceEvent, InstanceId, Maintenance, Mode, Node, Notice, Stage,
    TimeExt, excerpt,
};

const SPOT_WARNING: Duration = Duration::from_secs(120);

/// The items that announce something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[expect(missing_docs, reason = "their paths say it")]
pub enum MetadataItem {
    Spot,
    Rebalance,
    Maintenance,
    LifecycleState,
}

impl MetadataItem {
    /// Its path under `/latest/`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Spot => "meta-data/spot/instance-action",
            Self::Rebalance => "meta-data/events/recommendations/rebalance",
            Self::Maintenance => "meta-data/events/maintenance/scheduled",
            Self::LifecycleState => "meta-data/autoscaling/target-lifecycle-state",
        }
    }

    /// What aws-node-termination-handler calls the task that polls it.
    pub fn nth_monitor(self) -> &'static str {
        match self {
            Self::Spot => "SPOT_ITN_MONITOR",
            Self::Rebalance => "REBALANCE_RECOMMENDATION_MONITOR",
            Self::Maintenance => "SCHEDULED_EVENT_MONITOR",
            Self::LifecycleState => "ASG_LIFECYCLE_MONITOR",
        }
    }

    /// The notices in an answer, and an error for each part of it that cannot be read.
    pub fn notices(self, body: &str, instance: &InstanceId, node: &Node, now: Timestamp) -> Vec<CallResult<Notice>> {
        let event = match self {
            Self::Spot => spot(body),
            Self::Rebalance => rebalance(body),
            Self::Maintenance => return maintenance(body, instance, node, now),
            Self::LifecycleState if body.trim() != "Terminated" => return Vec::new(),
            // A reboot ends a scale-in. If the group still wants the instance gone, that is a new one.
            Self::LifecycleState => {
                let id = id("target-lifecycle-state-terminated", format_args!("{instance} {}", node.boot_id));
                Ok(InstanceEvent { cause: Cause::ScaleIn, id, sent: now, deadline: None })
            }
        };
        vec![event.map(|event| Notice::new(instance.clone(), event))]
    }
}

fn spot(body: &str) -> CallResult<InstanceEvent> {
    let (action, time): (_, Timestamp) = (field(body, "action")?, field(body, "time")?);
    let (cause, id) = (Cause::SpotInterruption { action }, id("spot-itn", time));
    Ok(InstanceEvent { cause, id, sent: time.minus(SPOT_WARNING), deadline: Some(time) })
}

fn rebalance(body: &str) -> CallResult<InstanceEvent> {
    let sent = field(body, "noticeTime")?;
    Ok(InstanceEvent { cause: Cause::Rebalance, id: id("rebalance-recommendation", sent), sent, deadline: None })
}

fn field<T: DeserializeOwned>(body: &str, name: &str) -> CallResult<T> {
    let object: Value = serde_json::from_str(body).map_err(malformed)?;
    T::deserialize(&object[name]).map_err(|error| malformed(format_args!("{name}: {error}")))
}

fn maintenance(body: &str, instance: &InstanceId, node: &Node, now: Timestamp) -> Vec<CallResult<Notice>> {
    let entries: Vec<Value> = match serde_json::from_str(body) {
        Ok(entries) => entries,
        Err(error) => return vec![Err(malformed(error))],
    };
    let pending: Vec<_> = entries.iter().filter(|entry| !is_finished(entry)).collect();
    let may_be_pending = |id: &str| pending.iter().any(|entry| event_id(entry).is_none_or(|listed| listed == id));
    let over = node.reasons().filter(|reason| {
        let is_maintenance = reason.mode == Mode::Imds && matches!(reason.event.cause, Cause::ScheduledChange(_));
        is_maintenance && reason.stage != Stage::Ended && !may_be_pending(&reason.event.id)
    });
    let coming = pending.iter().map(|entry| Ok(Notice::new(instance.clone(), scheduled(entry, now)?)));
    over.map(|reason| Ok(Notice::withdrawal(instance, &reason.event))).chain(coming).collect()
}

fn scheduled(entry: &Value, now: Timestamp) -> CallResult<InstanceEvent> {
    let time = |field| DateTimeParser::new().parse_timestamp(text(entry, field));
    let id = event_id(entry).ok_or_else(|| malformed("an event has no usable EventId"))?.to_owned();
    if text(entry, "State") != "active" {
        return Err(malformed(format_args!("{id} has the State {}", entry["State"])));
    }
    let start = time("NotBefore").map_err(|error| malformed(format_args!("{id} has a bad NotBefore: {error}")))?;
    let [code, from, to, why] = ["Code", "NotBefore", "NotAfter", "Description"].map(|field| text(entry, field));
    let cause = Cause::ScheduledChange(Maintenance {
        health_arn: None,
        ec2_event_id: Some(id.clone()),
        end: time("NotAfter").ok(),
        description: Some(excerpt(&format!("{code} will occur between {from} and {to} because {why}"), 300)),
    });
    Ok(InstanceEvent { cause, id, sent: now, deadline: Some(start) })
}

/// EC2's API tells this by a prefix of the description, which the service may pass on.
fn is_finished(entry: &Value) -> bool {
    matches!(text(entry, "State"), "canceled" | "completed")
        || ["[Canceled]", "[Completed]"].iter().any(|prefix| text(entry, "Description").starts_with(prefix))
}

/// It becomes a taint's value, so it must be fit for one.
fn event_id(entry: &Value) -> Option<&str> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some(text(entry, "EventId")).filter(|id| id.len() <= 63 && id.split('-').all(is_word))
}

fn text<'a>(entry: &'a Value, field: &str) -> &'a str {
    entry[field].as_str().unwrap_or_default()
}

/// An id of the form that aws-node-termination-handler gives an event that has none.
fn id(prefix: &str, of: impl Display) -> String {
    format!("{prefix}-{}", hex::encode(Sha256::digest(of.to_string())))
}

fn malformed(why: impl Display) -> Failure {
    Failure::new(FailureKind::Unavailable, &format!("the answer is not understood: {why}"))
}
