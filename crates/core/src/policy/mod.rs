//! The `DisruptionPolicy` resource, and the [`Directive`]s by which policies act on cases.

mod amount;
pub(crate) mod budget;
mod cost;
mod directive;
pub(crate) mod launch;
mod pause;
mod request;
mod schedule;
pub(crate) mod spec;
pub(crate) mod status;
mod unknown;
mod window;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
pub use vacate_scheduling::{DisruptionBudget, LabelSelector};

use self::spec::{Maintenance, Rebalance};
pub use self::{
    cost::{Cost, Move},
    directive::{Directive, GateCall, GateStage, RetirementSpec},
    launch::{LaunchPurpose, LaunchRequest, LaunchStatus, MoveProgress},
    pause::PausedUntil,
    request::{ReplaceRequest, RequestState, RequestStatus},
    spec::{Gate, GroupSelector, Mode, PolicySpec},
    status::{Condition, Disruption, Kept, PolicyStatus},
};
use crate::InstanceId;
pub use crate::compat::policy::*;

/// Asks for every node older than the time that it holds to be replaced.
pub const REPLACE_BEFORE_ANNOTATION: &str = "vacate.dev/replace-before";

/// A `DisruptionPolicy`, valid or not.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Its resource version.
    pub version: String,
    /// Its generation.
    pub generation: i64,
    /// When it was created. Of two that match a group, the older has it.
    pub created: Timestamp,
    /// The groups that it claims. An invalid policy still does, so that a typo does not hand them to another.
    pub groups: GroupSelector,
    /// What it asks for about notices that can wait. An invalid policy still does, so that a typo drains nothing.
    pub handling: Handling,
    /// What it asks for, or why it is invalid.
    pub spec: Result<PolicySpec, String>,
    /// The time in its [`REPLACE_BEFORE_ANNOTATION`].
    pub replace_before: Option<Timestamp>,
    /// The pause in its annotations, which may have ended. That of an invalid policy counts too.
    pub paused_until: Option<PausedUntil>,
    /// The requests in its annotations.
    pub requests: BTreeMap<InstanceId, ReplaceRequest>,
    /// Its last status.
    pub status: PolicyStatus,
}

impl Policy {
    /// Reads the resource's JSON. Whatever is wrong with it ends up in `spec`.
    pub fn read(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let annotations = &metadata["annotations"];
        let replace_before = annotations[REPLACE_BEFORE_ANNOTATION].as_str().map(|time| {
            time.parse().map_err(|_| {
                format!("annotation {REPLACE_BEFORE_ANNOTATION} is not a time such as 2030-01-15T10:00:00Z")
            })
        });
        let parsed = serde_path_to_error::deserialize(spec).map_err(|error| format!("spec.{error}"));
        let status = PolicyStatus::read(&object["status"]);
        Self {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            version: text(&metadata["resourceVersion"]),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: text(&metadata["creationTimestamp"]).parse().unwrap_or_default(),
            groups: read_groups(spec, &status),
            handling: read_handling(spec),
            spec: replace_before.clone().transpose().and(parsed).and_then(PolicySpec::validated),
            replace_before: replace_before.and_then(Result::ok),
            paused_until: annotations[PausedUntil::ANNOTATION].as_str().map(PausedUntil::read),
            requests: annotations.as_object().into_iter().flatten().filter_map(ReplaceRequest::read).collect(),
            status,
        }
    }

    /// The pause that is in force. `mode: Paused` is not one.
    pub fn pause(&self, now: Timestamp) -> Option<PausedUntil> {
        self.paused_until.filter(|until| !matches!(until, PausedUntil::Time(end) if *end <= now))
    }

    /// What the status says of the present request for an instance.
    pub fn answer(&self, instance: &InstanceId) -> Option<&RequestStatus> {
        let ReplaceRequest { node, requested } = self.requests.get(instance)?;
        self.status
            .requests
            .iter()
            .find(|it| it.instance == *instance && it.node == *node && it.requested == *requested)
    }

    /// Whether it selects this group. One that it has had stays while it has no Node, or its missing nodes would no
    /// longer count against the budget.
    pub(crate) fn selects(&self, group: &Group) -> bool {
        let had = || self.status.groups.iter().any(|known| known.name == group.name);
        self.is_sure_of(group) || (self.groups.has_tags_of(group) && had())
    }

    /// Whether it selects this group, and that is this cluster's. Other clusters' groups may carry the same tags, and
    /// all their instances would look as if they never joined.
    pub(crate) fn is_sure_of(&self, group: &Group) -> bool {
        let ours = || group.tagged_ours || group.members.iter().any(|member| member.node.is_some());
        self.groups.names.contains(&group.name) || (self.groups.has_tags_of(group) && ours())
    }
}

/// The groups that a spec selects or falls back to, and those in which nodes of an earlier spec are still to be removed.
fn read_groups(spec: &Value, status: &PolicyStatus) -> GroupSelector {
    let mut groups = GroupSelector::deserialize(&spec["groups"]).unwrap_or_default();
    let listed = Vec::<String>::deserialize(&spec["capacity"]["fallback"]["groups"]).unwrap_or_default();
    let in_use = status.launches.iter().filter(|it| it.holds_group()).map(|it| it.request.group.clone());
    for name in listed.into_iter().chain(in_use) {
        if !groups.names.contains(&name) {
            groups.names.push(name);
        }
    }
    groups
}

/// What a spec asks for, whatever is wrong with the rest of it.
fn read_handling(spec: &Value) -> Handling {
    let rebalance = Option::<Rebalance>::deserialize(&spec["rebalance"]);
    let maintenance = Option::<Maintenance>::deserialize(&spec["maintenance"]);
    // `Replace` leaves a notice waiting for the planner, which is the safe reading of a section that has none.
    let (action, lead_time) = match maintenance {
        Ok(None) => (Action::Drain, None),
        Ok(Some(Maintenance { action: action @ (Action::Drain | Action::Replace), lead_time })) => (action, lead_time),
        _ => (Action::Replace, None),
    };
    Handling {
        rebalance: rebalance.map_or(Action::Replace, |section| section.map(|it| it.action).unwrap_or_default()),
        maintenance: action,
        lead_time: lead_time.map(|lead| lead.0),
        ..Handling::default()
    }
}
