//! What the planner and its driver say to each other.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Check, ConsolidationRequest, ConsolidationResult, GroupQuery, GroupReading, HandlingTable, Limits, Plan, PlanInput,
    PolicyFigures, RoomResult, Saving, UpcomingCapacity, plan,
};
use crate::{
    CallResult, Catalog, CatalogEntry, CatalogKey, Group, InstanceId, Node, Notice, StartupTaints,
    policy::{Condition, Directive, GateCall, LaunchStatus, Policy, PolicyStatus},
};

/// Something observed.
#[derive(Debug)]
pub enum PlannerInput {
    /// Every policy; none while they cannot be watched.
    Policies(Option<Vec<Policy>>),
    /// Answers [`PlannerEffect::FindPolicies`].
    PoliciesFound(CallResult<bool>),
    /// Answers [`PlannerEffect::ReadGroups`], again and again.
    Groups(CallResult<GroupReading>),
    /// Answers some or all of [`PlannerEffect::Check`].
    Checked(Vec<(InstanceId, Check)>),
    /// Answers [`PlannerEffect::Consolidate`], again and again.
    Consolidated(Arc<ConsolidationResult>),
    /// A Node shows a spot warning that it did not have before.
    Warned,
    /// Answers [`PlannerEffect::FindRoom`].
    Room(CallResult<RoomResult>),
    /// Answers [`PlannerEffect::Launch`], by its token.
    Launched(String, CallResult<InstanceId>),
    /// Answers [`PlannerEffect::LookUp`]; none if AWS has no such entry.
    LookedUp(CatalogKey, CallResult<Option<CatalogEntry>>),
    /// Answers [`PlannerEffect::AskGates`].
    GatesAnswered(Vec<(GateCall, CallResult<()>)>),
    /// Answers [`PlannerEffect::WriteStatuses`].
    Written(Vec<(Policy, CallResult<()>)>),
    /// Answers [`PlannerEffect::Plan`]; none if the pass panicked.
    Planned(Option<Box<Plan>>),
}

/// Something to do.
pub enum PlannerEffect {
    /// Run this, where it holds up no case.
    Plan(Box<Pass>),
    /// Give this to its instance's case, which is opened if need be.
    Notify(Notice),
    /// Give this to the instance's case, if that is open.
    Direct(InstanceId, Box<Directive>),
    /// Have cases go by this from now on.
    Handle(HandlingTable),
    /// Take these groups for this cluster's from now on, even without Nodes.
    Cover(BTreeSet<String>),
    /// Find out whether the resource is installed.
    FindPolicies,
    /// Keep reading these groups.
    ReadGroups(GroupQuery),
    /// Read them often or no longer, as instances are coming and going or not.
    Busy(bool),
    /// Look at these nodes' pods, in this order. Each comes with whether it was free at the last look.
    Check(Vec<(InstanceId, Arc<Node>, bool)>),
    /// Keep answering this, or stop.
    Consolidate(Option<ConsolidationRequest>),
    /// Keep a snapshot of the cluster's pods, or stop.
    WatchPods(bool),
    /// Have questions about room answered by this from now on.
    Expect(UpcomingCapacity),
    /// Find out which pods lack room, and what would have to be launched for them.
    FindRoom,
    /// Launch this instance. With the same token, the call launches only once.
    Launch(Box<LaunchStatus>),
    /// Ask AWS for an entry of the catalog.
    LookUp {
        /// Which.
        key: CatalogKey,
        /// Otherwise it is only to be reported, and a failure is nobody's concern.
        is_needed: bool,
    },
    /// Ask the gates of instances that are gone, and so have no case to do it.
    AskGates(Vec<GateCall>),
    /// Write these policies' statuses.
    WriteStatuses(Vec<Policy>),
    /// These are all the statuses, by their policies' names.
    Statuses(BTreeMap<String, PolicyStatus>),
    /// These are the figures of the policies that the last pass followed.
    Figures(BTreeMap<String, PolicyFigures>),
    /// Tell people about a policy.
    Report(Box<Policy>, PolicyReport),
}

/// Something that people may want to know.
#[derive(Debug)]
pub enum PolicyReport {
    /// A condition has a new reason.
    Changed(Condition),
    /// A removal is called off, in these words.
    CalledOff(String),
    /// A launch has got its instance, or has failed.
    Launched(Box<LaunchStatus>),
    /// A removal or a move is done.
    Saved(Saving),
    /// A gate has not agreed, for the first time in a row.
    GateFailed(GateCall, String),
    /// A gate is no longer waited for.
    GateGivenUp(GateCall),
}

/// All that one pass goes by, for any thread to decide on.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "as in `PlanInput`")]
pub struct Pass {
    pub policies: Vec<Policy>,
    pub groups: Vec<Group>,
    pub nodes: Vec<Arc<Node>>,
    pub(super) stale: Option<String>,
    pub(super) checks: HashMap<InstanceId, Check>,
    pub(super) consolidation: Arc<ConsolidationResult>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) room: Option<Arc<CallResult<RoomResult>>>,
    pub(super) launched: HashMap<String, CallResult<InstanceId>>,
    pub(super) gates_passed: HashSet<InstanceId>,
    pub(super) gate_failures: HashMap<InstanceId, String>,
    pub(super) startup_taints: StartupTaints,
    pub(super) limits: Limits,
    pub(super) now: Timestamp,
}

impl Pass {
    /// Decides. In a large cluster that takes a while.
    pub fn run(&self) -> Plan {
        plan(&self.input())
    }

    pub(super) fn input(&self) -> PlanInput<'_> {
        let Self { policies, groups, nodes, checks, gates_passed, gate_failures, startup_taints, .. } = self;
        let (stale, occupancy, limits, now) = (self.stale.as_deref(), &*self.consolidation, self.limits, self.now);
        PlanInput {
            policies,
            groups,
            nodes,
            startup_taints,
            stale,
            checks,
            occupancy,
            catalog: &self.catalog,
            room: self.room.as_deref(),
            launched: &self.launched,
            gates_passed,
            gate_failures,
            limits,
            now,
        }
    }
}
