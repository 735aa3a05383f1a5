//! One planning pass over all policies. Every count is worked out afresh from groups and Nodes.
//!
//! | Step | Module |
//! |---|---|
//! | See what each instance is | `census`, `seen`, `risk`, `zones` |
//! | Follow the retirements under way, and drop those that are over | `track` |
//! | Admit more | `repair`, `shrink`, `roll` |
//! | Tell the cases | `direct`, `cordon` |
//! | Tell people | `report`, `standby` |
//! | None of that, for a policy that cannot be followed | `suspend` |

mod consolidate;
mod cordon;
mod direct;
mod group;
mod handling;
mod member;
mod obstacle;
mod repair;
mod report;
mod risk;
mod roll;
mod scale_down;
mod standby;
mod suspend;
mod track;
mod zones;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

pub use self::{
    consolidate::{Candidate, ConsolidationRequest, ConsolidationResult, Finding, consolidate},
    handling::HandlingTable,
    obstacle::obstacle,
    suspend::suspend,
};
use self::{
    group::GroupView,
    handling::restrained_handling,
    report::{Note, Notes},
};
use crate::{
    DisruptionReason, Group, Handling, InstanceId, Node, Notice, StartupTaints,
    policy::{
        Directive, Disruption, GateCall, Mode, Policy, PolicySpec, PolicyStatus, spec::Replacement, status::Blocked,
    },
};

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
    /// The latest answer to the passes' inquiries.
    pub occupancy: &'a ConsolidationResult,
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

/// Whether a node's drain would get stuck.
#[derive(Clone, Debug)]
pub struct Check {
    /// When that was found out.
    pub time: Timestamp,
    /// On what.
    pub obstacle: Option<String>,
    /// The obstacle is only that nothing could be found out.
    pub failed: bool,
}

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

/// One valid policy's part in a pass.
struct Pass<'a> {
    input: &'a PlanInput<'a>,
    policy: &'a Policy,
    spec: &'a PolicySpec,
    /// The `replacement` section, or the defaults for replacing a node on a rebalance or for maintenance.
    terms: Replacement,
    mode: Mode,
    groups: Vec<GroupView<'a>>,
    entries: Vec<Disruption>,
    blocked: Vec<Blocked>,
    /// Those of them that are cordoned now, each with a place in the budget.
    cordoned: Vec<InstanceId>,
    notes: Notes,
}

/// What the cluster-wide limits count.
#[derive(Default)]
struct Usage {
    rolling: BTreeSet<String>,
    extra_nodes: usize,
    removing: bool,
}

impl Usage {
    fn add(&mut self, entry: &Disruption) {
        self.rolling.extend(entry.reason.is_roll().then(|| entry.group.clone()));
        self.removing |= entry.reason.is_removal();
        self.extra_nodes += usize::from(entry.launch_first);
    }
}

/// Decides what policies call for now.
pub fn plan(input: &PlanInput<'_>) -> Plan {
    let (mut plan, mut usage, mut passes) = (Plan::default(), Usage::default(), Vec::new());
    let (mut owners, impaired) = (HashMap::new(), zones::impaired(input, &[]));
    for policy in input.by_age() {
        let mut notes = Notes::default();
        let mut groups = Vec::new();
        for group in input.groups.iter().filter(|group| policy.selects(group)) {
            match *owners.entry(&group.name).or_insert(&policy.name) {
                owner if *owner == policy.name => groups.push(group),
                owner => notes.conflicts.push(format!("group {} belongs to the older policy {owner}", group.name)),
            }
        }
        let names = groups.iter().map(|group| &group.name);
        if let Ok(spec) = &policy.spec {
            plan.claim(input, policy, names);
            passes.push(Pass::new(input, policy, spec, &groups, &impaired, notes));
        } else {
            policy.status.in_progress.iter().for_each(|entry| usage.add(entry));
            plan.suspend(input, policy, names);
        }
    }

    for pass in &mut passes {
        pass.track(&mut plan);
        pass.inquire(&mut plan);
        pass.entries.iter().for_each(|entry| usage.add(entry));
        // Or a bad image would take a batch from one group after another.
        let short = pass.groups.iter().filter(|census| census.memory.roll_started.is_some() && census.awaited() > 0);
        usage.rolling.extend(short.filter(|_| pass.mode != Mode::Observe).map(|census| census.group.name.clone()));
    }
    for mut pass in passes {
        // What is only observed takes no room from what is done.
        let mut imagined = Usage { rolling: usage.rolling.clone(), ..usage };
        pass.admit(if pass.mode == Mode::Observe { &mut imagined } else { &mut usage }, &mut plan);
        pass.note_left_behind();
        pass.handle(&mut plan);
        if pass.mode != Mode::Observe {
            pass.name_leavers(&mut plan);
            pass.direct(&mut plan);
        }
        plan.statuses.insert(pass.policy.name.clone(), pass.report());
    }
    plan
}

impl<'a> PlanInput<'a> {
    fn by_age(&self) -> Vec<&'a Policy> {
        let mut policies: Vec<_> = self.policies.iter().collect();
        policies.sort_by_key(|policy| (policy.created, &policy.name));
        policies
    }
}

impl Plan {
    /// Gives a policy those of the groups that no older one has.
    fn claim<'a>(&mut self, input: &PlanInput<'_>, policy: &Policy, groups: impl Iterator<Item = &'a String>) {
        let handling = restrained_handling(policy, input.limits);
        for group in groups {
            if self.groups.insert(group.clone()) && handling != Handling::default() {
                self.group_handling.insert(group.clone(), handling);
            }
        }
    }
}

impl<'a> Pass<'a> {
    fn new(
        input: &'a PlanInput<'a>,
        policy: &'a Policy,
        spec: &'a PolicySpec,
        groups: &[&'a Group],
        impaired: &BTreeMap<&str, String>,
        notes: Notes,
    ) -> Self {
        let terms = spec.replacement.clone().unwrap_or_default();
        let mode = if input.limits.dry_run { Mode::Observe } else { spec.mode };
        let groups = groups.iter().map(|group| GroupView::take(input, policy, spec, &terms, group, impaired)).collect();
        let (entries, blocked, cordoned) = Default::default();
        let pass = Self { input, policy, spec, terms, mode, groups, entries, blocked, cordoned, notes };
        Self { blocked: pass.lately_blocked(), ..pass }
    }

    /// Admits what is cheapest first: broken nodes, empty ones, outdated ones, and only then those that are merely
    /// underused, whose pods a roll would move again.
    fn admit(&mut self, usage: &mut Usage, plan: &mut Plan) {
        self.repair();
        let spoken_for = self.shrink(DisruptionReason::Empty, usage, plan);
        plan.to_check.extend(self.roll(spoken_for, usage));
        let rolling = self.entries.iter().any(|entry| entry.reason.is_roll()) || self.notes.is_between_batches();
        if spoken_for == 0 && !rolling {
            self.shrink(DisruptionReason::Underutilized, usage, plan);
        }
    }

    fn entry(&self, instance: &InstanceId) -> Option<&Disruption> {
        self.entries.iter().find(|entry| entry.instance == *instance)
    }

    /// Why nothing new may start anywhere.
    fn standstill(&self) -> Option<(&'static str, String)> {
        match self.input.stale {
            _ if self.mode == Mode::Paused => Some(("Paused", "the policy is paused".to_owned())),
            stale => stale.map(|why| ("Stale", why.to_owned())),
        }
    }

    /// The outage of a zone in which the policy has nodes. No working node is given up during one.
    fn outage(&self) -> Option<Note> {
        self.groups.iter().find_map(|census| census.outage.clone())
    }

    /// The nodes that percentages are of. Extra ones that wait beside their replacements do not raise it.
    fn total(&self) -> usize {
        self.groups.iter().map(GroupView::size).sum()
    }

    fn disrupted(&self) -> usize {
        self.groups.iter().map(|census| census.disrupted(&self.entries)).sum::<usize>() + self.cordoned.len()
    }
}
