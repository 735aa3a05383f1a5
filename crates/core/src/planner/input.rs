//! What a pass goes by.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{Check, ConsolidationResult, RoomResult};
use crate::{CallResult, Catalog, Group, InstanceId, Node, StartupTaints, policy::Policy};

/// All that a pass goes by.
pub struct PlanInput<'a> {
    /// Every policy, each with the status that the last pass gave it.
    pub policies: &'a [Policy],
    /// Every group that one of them may match.
    pub groups: &'a [Group],
    /// All of the cluster's Nodes, whether or not they are in those groups.
    pub nodes: &'a [Arc<Node>],
    /// A new node is of no use while it has one of these.
    pub startup_taints: &'a StartupTaints,
    /// Why what is known may be out of date, if it may. Nothing new is started then.
    pub stale: Option<&'a str>,
    /// The latest look at each node's pods.
    pub checks: &'a HashMap<InstanceId, Check>,
    /// The latest answer to the passes' consolidation requests.
    pub occupancy: &'a ConsolidationResult,
    /// What is known of prices, instance types and launch templates.
    pub catalog: &'a Catalog,
    /// The latest answer on the pods that lack room, while a policy wants to know.
    pub room: Option<&'a CallResult<RoomResult>>,
    /// By token, the last answer to each launch that the ledger shows as unanswered.
    pub launched: &'a HashMap<String, CallResult<InstanceId>>,
    /// The instances whose gate after termination has agreed.
    pub gates_passed: &'a HashSet<InstanceId>,
    /// What that gate last said about the others.
    pub gate_failures: &'a HashMap<InstanceId, String>,
    /// The cluster's limits and settings.
    pub limits: Limits,
    /// The time.
    pub now: Timestamp,
}

/// Limits across all policies, and the settings that bear on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The most groups that roll at once.
    pub parallel_rolls: Option<usize>,
    /// The most instances that wait beside their replacements.
    pub extra_nodes: Option<usize>,
    /// Instances need not have the managed tag.
    pub ignore_managed_tag: bool,
    /// The default for a policy's maintenance lead time.
    pub maintenance_lead_time: Option<Duration>,
    /// Every policy only observes.
    pub dry_run: bool,
}
