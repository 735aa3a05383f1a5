//! What a pass decides.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::ConsolidationRequest;
use crate::{
    Handling, InstanceId, Node, Notice,
    policy::{Directive, GateCall, PolicyStatus},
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
    /// The removals that this pass has called off: the policy's name, and why.
    pub called_off: Vec<(String, String)>,
    /// The gates to ask about instances that are gone.
    pub gates: Vec<GateCall>,
    /// Those that this pass has stopped waiting for.
    pub gates_given_up: Vec<GateCall>,
    /// The groups that policies cover.
    pub groups: BTreeSet<String>,
}
