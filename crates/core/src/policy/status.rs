//! What a policy reports. It is also the memory of what outlives a Node: its gate, the pause, the backoff.

#![expect(clippy::doc_markdown, reason = "the comments are read in `kubectl explain`")]

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};
use serde_json::Value;

use super::{
    cost::{Cost, Move},
    launch::{LaunchRequest, LaunchStatus},
    request::RequestStatus,
    unknown::{Item, Unknown},
};
use crate::{DisruptionReason, InstanceId, Phase, Price};

/// What vacate sees and does under a policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
// With `remote`, the derived code becomes a function that the real `Serialize` calls.
#[serde(remote = "Self", default, rename_all = "camelCase")]
#[schemars(rename = "PolicyStatus")]
pub struct PolicyStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// The vacate.dev/replace-before annotation that this is about, once its time has come.
    #[schemars(with = "Option<String>")]
    pub replace_before: Option<Timestamp>,
    /// Valid, Conflict, Progressing, Halted, RepairAllowed and Stranded; with a capacity section, also CapacityShort
    /// and FallbackReady; once it has been paused, also Paused. Progressing says why nothing is moving.
    pub conditions: Vec<Condition>,
    /// The nodes that it covers.
    pub nodes: usize,
    /// Those that match a repair condition, and instances that never joined.
    pub unhealthy: usize,
    /// Those that are still to be replaced, or being replaced.
    pub outdated: usize,
    /// What counts against the budget: nodes that are not Ready, leaving or missing.
    pub disrupted: usize,
    /// How many more may be disrupted now, for the reason with the most room.
    pub allowed_disruptions: usize,
    /// The instances being retired.
    pub in_progress: Vec<Disruption>,
    /// In Observe mode, those that would be.
    pub would_disrupt: Vec<Disruption>,
    /// The answers to the requests to replace one node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestStatus>,
    /// Nodes that scale-down leaves for a reason other than having pods; at most 100.
    pub kept: Vec<Kept>,
    /// Blocked nodes that earlyCordon has lately cordoned, in case an operator moves their pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<Blocked>,
    /// The instances that vacate has launched and still answers for, and the launches that have lately failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<LaunchStatus>,
    /// In Observe mode, those that it would launch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_launch: Vec<LaunchRequest>,
    /// What its nodes cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// What scale-down could do and has not begun; at most 100.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// The groups that it covers.
    pub groups: Vec<GroupStatus>,
    /// What a later release has stored, to be written back with the rest.
    #[serde(skip)]
    pub unknown: Unknown,
}

/// A condition, in the usual form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Its type.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When the status last changed.
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

/// An instance that is being retired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    /// Its id.
    #[schemars(with = "String")]
    pub instance: InstanceId,
    /// Its Node.
    pub node: Option<String>,
    /// Its group.
    pub group: String,
    /// Why it goes.
    ///
    /// Unhealthy and NeverJoined are repairs. Drifted, Expired (by maxAge) and Requested (by `vacate roll` or `vacate
    /// replace`) are rolls. Rebalance and Maintenance are the action Replace. Empty and Underutilized are scale-down.
    /// Interrupted is launchOnWarning, and FailedLaunch removes an instance that vacate launched in vain.
    pub reason: DisruptionReason,
    /// Whether its replacement is launched first.
    pub launch_first: bool,
    /// How far it has got.
    ///
    /// Queued is cordoned early, and waits for its turn. Settling is tainted for scale-down, and will be checked again.
    /// Launching waits in Standby for its replacement. BeforeDrain, AfterDrain and AfterTermination are the gates.
    pub phase: Phase,
    /// When it got there.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// When it was admitted.
    #[schemars(with = "String")]
    pub admitted: Timestamp,
    /// What its removal saves in an hour, if it needs no new node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving: Option<Price>,
}

/// A node that is not removed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Kept {
    /// Its name.
    pub node: String,
    /// What keeps it.
    pub reason: String,
}

/// A node whose drain would get stuck.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocked {
    /// Its name.
    pub node: String,
    /// When it was cordoned. It stays so for drainTimeout, and is tried again after four times as long.
    #[schemars(with = "String")]
    pub cordoned: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    /// Its name.
    pub name: String,
    /// When its current roll began. Nodes that joined since are replacements, and must pass the readiness gates.
    #[schemars(with = "Option<String>")]
    pub roll_started: Option<Timestamp>,
    /// When a node's replacement last ended.
    #[schemars(with = "Option<String>")]
    pub last_replacement: Option<Timestamp>,
    /// Since when its current roll has lacked Ready replacements.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub awaiting_since: Option<Timestamp>,
    /// When a repair last began.
    #[schemars(with = "Option<String>")]
    pub last_repair: Option<Timestamp>,
    /// How many repairs in a row were of a repair's replacement.
    pub repeated_repairs: u32,
    /// When a replacement for a rebalance recommendation last began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub last_rebalance: Option<Timestamp>,
    /// How many of those in a row were of an earlier one's replacement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_rebalances: Option<u32>,
    /// The replacement that came from the warm pool outdated, and halts the roll.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub outdated_arrival: Option<InstanceId>,
    /// Since when it has had less than its desired capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub short_since: Option<Timestamp>,
    /// Since when it has had its capacity back, while fallback nodes stand in for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub restored_since: Option<Timestamp>,
    /// Why no cheaper node is launched in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_over: Option<String>,
    /// Until when that is so because it was short of capacity, or a move into it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub passed_over_until: Option<Timestamp>,
    /// How many moves into it have failed in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_moves: Option<u32>,
}

impl Item for Condition {
    const KEY: &[&str] = &["type"];

    fn is_known(&self) -> bool {
        [
            "Valid",
            "Progressing",
            "Halted",
            "RepairAllowed",
            "Conflict",
            "Stranded",
            "CapacityShort",
            "FallbackReady",
            "Paused",
        ]
        .contains(&self.r#type.as_str())
    }
}

impl Item for Disruption {
    const KEY: &[&str] = &["instance", "reason"];
}

impl Item for Kept {
    const KEY: &[&str] = &["node"];
}

impl Item for Blocked {
    const KEY: &[&str] = &["node"];
}

impl Item for GroupStatus {
    const KEY: &[&str] = &["name"];
}

impl Serialize for PolicyStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut status = Self::serialize(self, serde_json::value::Serializer).map_err(S::Error::custom)?;
        self.unknown.put_back(&mut status);
        status.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PolicyStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|status| Self::read(&status))
    }
}

impl PolicyStatus {
    /// Reads each field and each item by itself, so that one from a later release does not hide the others.
    pub(super) fn read(status: &Value) -> Self {
        let mut rest = Unknown::new(status);
        Self {
            observed_generation: rest.take("observedGeneration"),
            replace_before: rest.take("replaceBefore"),
            conditions: rest.take_list("conditions"),
            nodes: rest.take("nodes"),
            unhealthy: rest.take("unhealthy"),
            outdated: rest.take("outdated"),
            disrupted: rest.take("disrupted"),
            allowed_disruptions: rest.take("allowedDisruptions"),
            in_progress: rest.take_list("inProgress"),
            would_disrupt: rest.take_list("wouldDisrupt"),
            requests: rest.take_list("requests"),
            kept: rest.take_list("kept"),
            blocked: rest.take_list("blocked"),
            launches: rest.take_list("launches"),
            would_launch: rest.take_list("wouldLaunch"),
            cost: rest.take("cost"),
            moves: rest.take_list("moves"),
            groups: rest.take_list("groups"),
            unknown: rest,
        }
    }

    /// The retirement of this instance.
    pub fn retirement(&self, instance: &InstanceId) -> Option<&Disruption> {
        self.in_progress.iter().find(|disruption| disruption.instance == *instance)
    }

    /// The condition of this type.
    pub fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == r#type)
    }
}

impl Condition {
    /// If it calls for someone's attention, the reason of the Event that says so.
    pub fn trouble(&self) -> Option<&'static str> {
        match (self.r#type.as_str(), self.is_true()) {
            ("Valid", false) => Some("PolicyInvalid"),
            ("Conflict", true) => Some("PolicyConflict"),
            ("Halted", true) => Some("RollHalted"),
            ("RepairAllowed", false) => Some("RepairStopped"),
            ("Stranded", true) => Some("InstanceStranded"),
            ("CapacityShort", true) => Some("CapacityShort"),
            ("FallbackReady", false) => Some("FallbackNotReady"),
            ("Progressing", false) if self.reason == "GroupsUnreadable" => Some("GroupsUnreadable"),
            _ => None,
        }
    }

    /// Whether its status is True.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}
