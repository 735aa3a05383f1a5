//! What a pass decides.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{ConsolidationRequest, UpcomingCapacity};
use crate::{
    Handling, InstanceId, Node, Notice,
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
}
