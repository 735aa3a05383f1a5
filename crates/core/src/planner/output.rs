//! What a pass decides.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{ConsolidationRequest, UpcomingCapacity};
use crate::{
    CatalogKey, DisruptionReason, Handling, InstanceId, Node, Notice, Price,
    policy::{Directive, GateCall, LaunchStatus, PolicyStatus},
};

/// What a pass decides.
#[derive(Debug, Default)]
pub struct Plan {
    /// The new status of each policy, by name.
    pub statuses: BTreeMap<String, PolicyStatus>,
    /// To be delivered before the directives.
    pub notices: Vec<Notice>,
    /// A retirement that has none is to be withdrawn.
    pub directives: BTreeMap<InstanceId, Directive>,
    /// Replacements that cluster-autoscaler must leave alone. Any other is to lose that protection.
    pub shielded: BTreeSet<InstanceId>,
    /// The handling of the instances that were looked at.
    pub handling: HashMap<InstanceId, Handling>,
    /// That of a group's other instances, such as those launched since it was read.
    pub group_handling: HashMap<String, Handling>,
    /// The nodes to check before the next pass.
    pub to_check: Vec<(InstanceId, Arc<Node>)>,
    /// What scale-down wants to know; none if no policy has it.
    pub inquiry: Option<ConsolidationRequest>,
    /// What is coming for pods that have no place; none if no policy asks, or the groups are out of date.
    pub upcoming: Option<UpcomingCapacity>,
    /// Whether any policy needs the cluster's pods for that.
    pub needs_room: bool,
    /// A group is short of capacity, or an instance is starting.
    pub awaits_capacity: bool,
    /// The launches to make once the cluster has their entries.
    pub launches: Vec<LaunchStatus>,
    /// Those that this pass has found answered or failed, each with its policy's name.
    pub launch_outcomes: Vec<(String, LaunchStatus)>,
    /// The removals that this pass has called off: the policy's name, and why.
    pub called_off: Vec<(String, String)>,
    /// The gates to ask about instances that are gone.
    pub gates: Vec<GateCall>,
    /// Those that this pass has stopped waiting for.
    pub gates_given_up: Vec<GateCall>,
    /// The groups that policies cover.
    pub groups: BTreeSet<String>,
    /// What to look up, and whether any policy goes by it.
    pub catalog: (BTreeSet<CatalogKey>, bool),
    /// The removals and moves that this pass has found done, each with its policy's name.
    pub savings: Vec<(String, Saving)>,
    /// What the metrics show beside the statuses, by policy.
    pub figures: BTreeMap<String, PolicyFigures>,
}

/// Nodes that scale-down has removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saving {
    /// Their names.
    pub nodes: Vec<String>,
    /// The group of the node that took their place, if one did.
    pub group: Option<String>,
    /// How much less an hour costs now.
    pub hourly: Price,
}

/// Counts over all of a policy's nodes, where its status lists only some.
#[derive(Clone, Debug, Default)]
pub struct PolicyFigures {
    /// The nodes that there are grounds to retire, by the reason.
    pub eligible: Vec<(DisruptionReason, usize)>,
    /// Those that scale-down keeps, by the kind of reason.
    pub kept: Vec<(&'static str, usize)>,
    /// Those whose price is not known.
    pub unpriced: usize,
    /// The scores of its removals and moves, whether or not they suffice.
    pub scores: Vec<f64>,
    /// The time of the search that they are from.
    pub searched: Timestamp,
}
