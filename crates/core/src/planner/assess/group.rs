//! A group's instances, and what they add up to.

use std::{collections::HashSet, ops::Deref};

use jiff::Timestamp;

use super::{MemberView, ledger, request, risk, zones::ImpairedZones};
use crate::{
    Group, Lifecycle, Node, Phase, Stage,
    model::retirement::ReasonClass,
    planner::{
        PlanInput,
        note::{Note, StatusReason},
    },
    policy::{Disruption, Policy, PolicySpec, spec::Replacement, status::GroupStatus},
};

const AUTOSCALER_TAGS: &str = "k8s.io/cluster-autoscaler/";
/// Begins the tags that describe a group's nodes.
pub const TEMPLATE_TAGS: &str = "k8s.io/cluster-autoscaler/node-template/";

pub struct GroupView<'a> {
    group: &'a Group,
    /// Its place among the policy's groups.
    pub at: usize,
    pub remembered: GroupStatus,
    pub members: Vec<MemberView<'a>>,
    /// The policy falls back to it, or has.
    pub is_fallback: bool,
    /// vacate launches in it, so its tags may be there to tell vacate what its nodes are like.
    takes_launches: bool,
    /// One of its zones is impaired.
    pub outage: Option<Note>,
}

/// What the policy's last status says of a group.
pub fn stored_status(policy: &Policy, group: &Group) -> GroupStatus {
    let known = policy.status.groups.iter().find(|memory| memory.name == group.name);
    known.cloned().unwrap_or_else(|| GroupStatus { name: group.name.clone(), ..GroupStatus::default() })
}

/// When the earliest of the replacements that Nodes' records show under way was admitted.
fn first_recorded(group: &Group) -> Option<Timestamp> {
    let nodes = group.members.iter().filter_map(|member| member.node.as_deref());
    let replacing = nodes.flat_map(Node::reasons).filter(|reason| {
        reason.stage != Stage::Ended
            && reason.event.cause.retirement().is_some_and(|it| {
                matches!(it.why.class(), ReasonClass::Outdated | ReasonClass::AtRisk | ReasonClass::Unneeded)
            })
    });
    replacing.map(|reason| reason.event.sent).min()
}

impl Deref for GroupView<'_> {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.group
    }
}

impl<'a> GroupView<'a> {
    pub fn new(
        input: &PlanInput<'_>,
        policy: &'a Policy,
        spec: &PolicySpec,
        terms: &Replacement,
        (at, group): (usize, &&'a Group),
        impaired: &ImpairedZones<'_>,
    ) -> Self {
        let mut memory = stored_status(policy, group);
        // A crash may have lost this, and without it any new Node would pass for a Ready replacement.
        memory.roll_started = memory.roll_started.or_else(|| first_recorded(group).map(|sent| sent.min(input.now)));
        // A group whose Nodes have all gone may have been given to another cluster, unless it is a roll that took them.
        let ours = policy.is_sure_of(group) || memory.roll_started.is_some();
        let outage = group.members.iter().find_map(|member| impaired.get(member.zone.as_str()));
        let outage = outage.map(|what| (StatusReason::ZoneImpaired, what.clone()));
        let members = group.members.iter().filter(|member| member.lifecycle != Lifecycle::Out).map(|member| {
            let mut view = MemberView::new(input, spec, terms, group, member, memory.roll_started);
            view.covered &= ours;
            view.impaired = impaired.contains_key(member.zone.as_str());
            ledger::assess(&mut view, policy, spec, input.now);
            if view.covered && !member.lifecycle.is_leaving() && !view.is_unproven() {
                view.outdated = view.outdated(input.now, policy, spec);
                view.unhealthy = spec.repair.as_ref().and_then(|repair| view.repair_due(repair));
                risk::assess(&mut view, input, policy, &memory);
            }
            request::assess(&mut view, input, policy);
            view
        });
        let is_fallback = spec.fallback().is_some_and(|fallback| fallback.groups.contains(&group.name))
            || policy.status.launches.iter().any(|it| it.is_fallback_node() && it.request.group == group.name);
        let takes_launches = is_fallback
            || spec.replacing_with_cheaper().is_some()
            || policy.status.launches.iter().any(|it| it.holds_group() && it.request.group == group.name);
        Self { group, at, members: members.collect(), remembered: memory, is_fallback, takes_launches, outage }
    }

    pub fn find(&self, disruption: &Disruption) -> Option<&MemberView<'a>> {
        self.members.iter().find(|member| member.instance == disruption.instance)
    }

    pub fn size(&self) -> usize {
        let covered = self.members.iter().filter(|member| member.covered && !member.lifecycle.is_leaving());
        covered.count().min(self.in_nodes(self.desired))
    }

    /// The capacity that replacements have yet to bring. Nodes from before the roll count whatever their state, or
    /// one broken node would stop it for good.
    pub fn awaited(&self) -> usize {
        self.lacking(|member| if member.newcomer { member.serving && !member.doomed } else { member.has_joined() })
    }

    /// The nodes that count against a budget. One that waits for its replacement and that replacement count as one.
    pub fn disrupted(&self, disruptions: &[Disruption]) -> usize {
        let disruptions: Vec<_> = disruptions.iter().filter(|disruption| disruption.group == self.name).collect();
        let retiring: HashSet<_> = disruptions.iter().map(|disruption| &disruption.instance).collect();
        let is_retiring = |member: &MemberView<'_>| retiring.contains(&member.instance);
        let missing = self.in_nodes(self.lacking(|member| member.is_available() && !is_retiring(member)));
        let replaced = disruptions
            .iter()
            .filter(|disruption| disruption.launch_first && disruption.phase > Phase::Launching)
            .count();
        let scaling_in = self
            .members
            .iter()
            .filter(|member| member.lifecycle.is_leaving() && member.node.is_some() && !is_retiring(member));
        // A group above its desired capacity lacks nothing, whatever is taken from it.
        let leaving = self.members.iter().filter(|member| {
            member.has_joined() && !member.is_idle_newcomer() && !member.is_available() && !is_retiring(member)
        });
        (missing + replaced).max(disruptions.len() + leaving.count()) + scaling_in.count()
    }

    /// Whether it has a whole instance more than it desires, and so is about to remove one by itself.
    pub fn is_scaling_in(&self) -> bool {
        let staying =
            self.members.iter().filter(|it| matches!(it.lifecycle, Lifecycle::InService | Lifecycle::Pending));
        let weights = || staying.clone().map(|member| member.weight);
        weights().sum::<usize>() >= self.desired + weights().max().unwrap_or(1)
    }

    pub fn lacking(&self, counts: impl Fn(&MemberView<'_>) -> bool) -> usize {
        self.desired
            .saturating_sub(self.members.iter().filter(|member| counts(member)).map(|member| member.weight).sum())
    }

    pub fn in_nodes(&self, capacity: usize) -> usize {
        capacity.div_ceil(self.members.iter().map(|member| member.weight).min().unwrap_or(1).max(1))
    }

    pub fn is_autoscaled(&self) -> bool {
        let mut tags = self.tags.keys().filter(|key| key.starts_with(AUTOSCALER_TAGS));
        tags.any(|key| !(self.takes_launches && key.starts_with(TEMPLATE_TAGS)))
    }

    /// What else sets its size. Two scalers would each undo the other's work.
    pub fn other_scaler(&self) -> Option<&'static str> {
        match self.has_scaling_policy {
            _ if self.is_autoscaled() => Some("cluster-autoscaler manages it"),
            Some(true) => Some("it has a scaling policy"),
            Some(false) => None,
            None => Some("its scaling policies cannot be read"),
        }
    }

    /// The end of a sentence about missing replacements, if a start-up taint is why.
    pub fn startup_remark(&self) -> String {
        let tainted = self.members.iter().find_map(|member| Some((member.name(), member.startup_taint?)));
        tainted.map(|(name, key)| format!(" ({name} has the start-up taint {key})")).unwrap_or_default()
    }

    pub fn lacks_replacements(&self) -> Note {
        (
            StatusReason::AwaitingReplacements,
            format!("group {} lacks Ready replacements{}", self.name, self.startup_remark()),
        )
    }

    /// Why the group must be left alone.
    pub fn obstacle(&self) -> Option<Note> {
        let name = &self.name;
        if let Some(manager) = self.manager() {
            Some((StatusReason::OtherManager, format!("group {name} is left to {manager}")))
        } else if self.launch_suspended {
            Some((StatusReason::LaunchSuspended, format!("group {name} has its Launch process suspended")))
        } else {
            self.refreshing
                .then(|| (StatusReason::InstanceRefresh, format!("group {name} has an instance refresh under way")))
        }
    }
}
