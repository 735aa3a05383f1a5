//! A group's instances, and what they add up to.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::{PlanInput, member::MemberView, report::Note};
use crate::{
    Group, Lifecycle, Node, Phase, Stage,
    policy::{Disruption, Policy, PolicySpec, spec::Replacement, status::GroupStatus},
};

pub(super) struct GroupView<'a> {
    pub group: &'a Group,
    pub memory: GroupStatus,
    pub members: Vec<MemberView<'a>>,
    /// One of its zones is impaired.
    pub outage: Option<Note>,
}

/// What the policy's last status says of a group.
pub(super) fn remembered(policy: &Policy, group: &Group) -> GroupStatus {
    let known = policy.status.groups.iter().find(|memory| memory.name == group.name);
    known.cloned().unwrap_or_else(|| GroupStatus { name: group.name.clone(), ..GroupStatus::default() })
}

/// When the earliest of the replacements that Nodes' records show under way was admitted.
fn first_recorded(group: &Group) -> Option<Timestamp> {
    let nodes = group.members.iter().filter_map(|member| member.node.as_deref());
    let replacing = nodes.flat_map(Node::reasons).filter(|reason| {
        reason.stage != Stage::Ended && reason.event.cause.retirement().is_some_and(|it| !it.why.is_repair())
    });
    replacing.map(|reason| reason.event.sent).min()
}

impl<'a> GroupView<'a> {
    pub fn take(
        input: &PlanInput<'_>,
        policy: &Policy,
        spec: &PolicySpec,
        terms: &Replacement,
        group: &'a Group,
        impaired: &BTreeMap<&str, String>,
    ) -> Self {
        let mut memory = remembered(policy, group);
        // A crash may have lost this, and without it any new Node would pass for a Ready replacement.
        memory.roll_started = memory.roll_started.or_else(|| first_recorded(group).map(|sent| sent.min(input.now)));
        // A group whose Nodes have all gone may have been given to another cluster, unless it is a roll that took them.
        let ours = policy.is_sure_of(group) || memory.roll_started.is_some();
        let outage = group.members.iter().find_map(|member| impaired.get(member.zone.as_str()));
        let outage = outage.map(|what| ("ZoneImpaired", what.clone()));
        let members = group.members.iter().filter(|member| member.lifecycle != Lifecycle::Out).map(|member| {
            let mut seen = MemberView::new(input, spec, terms, group, member, memory.roll_started);
            seen.covered &= ours;
            seen.impaired = impaired.contains_key(member.zone.as_str());
            if seen.covered && !member.lifecycle.is_leaving() {
                seen.outdated = seen.outdated(input.now, policy, spec, group);
                seen.unhealthy = spec.repair.as_ref().and_then(|repair| seen.repair_due(repair));
                seen.assess_risk(input, policy, group, &memory);
            }
            seen
        });
        Self { group, members: members.collect(), memory, outage }
    }

    pub fn find(&self, entry: &Disruption) -> Option<&MemberView<'a>> {
        self.members.iter().find(|seen| seen.member.instance == entry.instance)
    }

    pub fn size(&self) -> usize {
        let covered = self.members.iter().filter(|seen| seen.covered && !seen.member.lifecycle.is_leaving());
        covered.count().min(self.in_nodes(self.group.desired))
    }

    /// The capacity that replacements have yet to bring. Nodes from before the roll count whatever their state, or
    /// one broken node would stop it for good.
    pub fn awaited(&self) -> usize {
        self.lacking(|seen| if seen.newcomer { seen.serving && !seen.doomed } else { seen.has_joined() })
    }

    /// The nodes that count against a budget. One that waits for its replacement and that replacement count as one.
    pub fn disrupted(&self, entries: &[Disruption]) -> usize {
        let entries: Vec<_> = entries.iter().filter(|entry| entry.group == self.group.name).collect();
        let retiring: HashSet<_> = entries.iter().map(|entry| &entry.instance).collect();
        let is_retiring = |seen: &MemberView<'_>| retiring.contains(&seen.member.instance);
        let missing = self.in_nodes(self.lacking(|seen| seen.is_available() && !is_retiring(seen)));
        let replaced = entries.iter().filter(|entry| entry.launch_first && entry.phase > Phase::Launching).count();
        let scaling_in = self
            .members
            .iter()
            .filter(|seen| seen.member.lifecycle.is_leaving() && seen.node.is_some() && !is_retiring(seen));
        // A group above its desired capacity lacks nothing, whatever is taken from it.
        let leaving = self
            .members
            .iter()
            .filter(|seen| seen.has_joined() && !seen.is_idle_newcomer() && !seen.is_available() && !is_retiring(seen));
        (missing + replaced).max(entries.len() + leaving.count()) + scaling_in.count()
    }

    /// Whether it has a whole instance more than it desires, and so is about to remove one by itself.
    pub fn is_scaling_in(&self) -> bool {
        let staying =
            self.group.members.iter().filter(|it| matches!(it.lifecycle, Lifecycle::InService | Lifecycle::Pending));
        let weights = || staying.clone().map(|member| member.weight);
        weights().sum::<usize>() >= self.group.desired + weights().max().unwrap_or(1)
    }

    fn lacking(&self, counts: impl Fn(&MemberView<'_>) -> bool) -> usize {
        self.group
            .desired
            .saturating_sub(self.members.iter().filter(|seen| counts(seen)).map(|seen| seen.member.weight).sum())
    }

    fn in_nodes(&self, capacity: usize) -> usize {
        capacity.div_ceil(self.members.iter().map(|seen| seen.member.weight).min().unwrap_or(1).max(1))
    }

    /// The end of a sentence about missing replacements, if a start-up taint is why.
    pub fn startup_remark(&self) -> String {
        let tainted = self.members.iter().find_map(|seen| Some((seen.name(), seen.startup_taint?)));
        tainted.map(|(name, key)| format!(" ({name} has the start-up taint {key})")).unwrap_or_default()
    }

    pub fn lacks_replacements(&self) -> String {
        format!("group {} lacks Ready replacements{}", self.group.name, self.startup_remark())
    }

    /// Why the group must be left alone.
    pub fn obstacle(&self) -> Option<(&'static str, String)> {
        let name = &self.group.name;
        if let Some(manager) = self.group.manager() {
            Some(("OtherManager", format!("group {name} is left to {manager}")))
        } else if self.group.launch_suspended {
            Some(("LaunchSuspended", format!("group {name} has its Launch process suspended")))
        } else {
            self.group
                .refreshing
                .then(|| ("InstanceRefresh", format!("group {name} has an instance refresh under way")))
        }
    }
}
