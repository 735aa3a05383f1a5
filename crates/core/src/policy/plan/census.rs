//! What each instance of a group is, to a policy.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::World;
use crate::{
    Cause, Node, NodeDetails, Reason, Retirement, Stage, TimeExt, Why,
    policy::{
        Action, Entry, Group, Lifecycle, Member, Phase, Policy, PolicySpec,
        spec::{Repair, Replacement},
        status::GroupStatus,
    },
};

const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

pub(super) struct Census<'a> {
    pub group: &'a Group,
    pub memory: GroupStatus,
    pub members: Vec<Seen<'a>>,
}

#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct Seen<'a> {
    pub member: &'a Member,
    pub node: Option<&'a Node>,
    /// The policy may retire it: it is managed, selected and no control-plane node.
    pub covered: bool,
    /// When it was launched, or else when it joined.
    pub born: Timestamp,
    /// It joined during the current roll.
    pub newcomer: bool,
    /// It is in service and Ready, and has passed the readiness gates if it has to.
    pub serving: bool,
    /// Something other than a policy is emptying it.
    pub leaving: bool,
    /// And nothing can stop that.
    pub doomed: bool,
    pub outdated: Vec<Why>,
    /// Since when, or from when, its repair is due.
    pub sick: Option<(Why, Timestamp)>,
    /// A notice for which the policy wants it replaced.
    pub at_risk: Option<Why>,
    /// What its record says of a retirement, ended or not.
    pub retirement: Option<(&'a Reason, &'a Retirement)>,
}

/// What the policy's last status says of a group.
pub(super) fn remembered(policy: &Policy, group: &Group) -> GroupStatus {
    let known = policy.status.groups.iter().find(|memory| memory.name == group.name);
    known.cloned().unwrap_or_else(|| GroupStatus { name: group.name.clone(), ..GroupStatus::default() })
}

/// When the earliest of the replacements that Nodes' records show under way was admitted.
fn first_recorded(group: &Group) -> Option<Timestamp> {
    let records = group.members.iter().filter_map(|member| member.node.as_ref()?.stored.record());
    let replacing = records.flat_map(|record| &record.reasons).filter(|reason| {
        reason.stage != Stage::Ended && reason.event.cause.retirement().is_some_and(|it| !it.why.is_repair())
    });
    replacing.map(|reason| reason.event.sent).min()
}

impl<'a> Census<'a> {
    pub fn take(world: &World<'_>, policy: &Policy, spec: &PolicySpec, terms: &Replacement, group: &'a Group) -> Self {
        let mut memory = remembered(policy, group);
        // A crash may have lost this, and without it any new Node would pass for a Ready replacement.
        memory.roll_started = memory.roll_started.or_else(|| first_recorded(group).map(|sent| sent.min(world.now)));
        let members = group.members.iter().filter(|member| member.lifecycle != Lifecycle::Out).map(|member| {
            let mut seen = Seen::new(world, spec, terms, member, memory.roll_started);
            if seen.covered && member.lifecycle != Lifecycle::Terminating {
                seen.outdated = seen.outdated(world.now, policy, spec, group);
                seen.sick = spec.repair.as_ref().and_then(|repair| seen.sickness(repair));
                seen.at_risk = seen.risk(world, spec);
            }
            seen
        });
        Self { group, members: members.collect(), memory }
    }

    pub fn find(&self, entry: &Entry) -> Option<&Seen<'a>> {
        self.members.iter().find(|seen| seen.member.instance == entry.instance)
    }

    pub fn size(&self) -> usize {
        let covered =
            self.members.iter().filter(|seen| seen.covered && seen.member.lifecycle != Lifecycle::Terminating);
        covered.count().min(self.in_nodes(self.group.desired))
    }

    /// The capacity that replacements have yet to bring. Nodes from before the roll count whatever their state, or
    /// one broken node would stop it for good.
    pub fn awaited(&self) -> usize {
        self.lacking(|seen| if seen.newcomer { seen.serving && !seen.doomed } else { seen.has_joined() })
    }

    /// The nodes that count against a budget. One that waits for its replacement and that replacement count as one.
    pub fn disrupted(&self, entries: &[Entry]) -> usize {
        let entries: Vec<_> = entries.iter().filter(|entry| entry.group == self.group.name).collect();
        let retiring: HashSet<_> = entries.iter().map(|entry| &entry.instance).collect();
        let is_retiring = |seen: &Seen<'_>| retiring.contains(&seen.member.instance);
        let missing = self.in_nodes(self.lacking(|seen| seen.is_available() && !is_retiring(seen)));
        let replaced = entries.iter().filter(|entry| entry.launch_first && entry.phase > Phase::Launching).count();
        let scaling_in = self.members.iter().filter(|seen| {
            seen.member.lifecycle == Lifecycle::Terminating && seen.node.is_some() && !is_retiring(seen)
        });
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

    fn lacking(&self, counts: impl Fn(&Seen<'_>) -> bool) -> usize {
        self.group
            .desired
            .saturating_sub(self.members.iter().filter(|seen| counts(seen)).map(|seen| seen.member.weight).sum())
    }

    fn in_nodes(&self, capacity: usize) -> usize {
        capacity.div_ceil(self.members.iter().map(|seen| seen.member.weight).min().unwrap_or(1).max(1))
    }

    /// Why the group must be left alone.
    pub fn obstacle(&self) -> Option<(&'static str, String)> {
        let name = &self.group.name;
        if self.group.launch_suspended {
            Some(("LaunchSuspended", format!("group {name} has its Launch process suspended")))
        } else {
            self.group
                .refreshing
                .then(|| ("InstanceRefresh", format!("group {name} has an instance refresh under way")))
        }
    }
}

impl<'a> Seen<'a> {
    fn new(
        world: &World<'_>,
        spec: &PolicySpec,
        terms: &Replacement,
        member: &'a Member,
        roll_started: Option<Timestamp>,
    ) -> Self {
        let node = member.node.as_deref();
        let labels = node.and_then(|node| node.details.as_ref()).map(|details| &details.labels);
        let managed = member.facts.as_ref().is_some_and(|facts| facts.managed || world.limits.ignore_managed_tag);
        let selected = labels.is_none_or(|labels| {
            spec.node_selector.matches(labels) && !CONTROL_PLANE_LABELS.iter().any(|label| labels.contains_key(*label))
        });
        // Creation times are in whole seconds, and a doubt must count against the node.
        let newcomer =
            roll_started.is_some_and(|start| node.is_none_or(|node| node.created.plus(Duration::from_secs(1)) > start));
        let gated =
            !newcomer || labels.is_some_and(|labels| terms.readiness_gates.iter().all(|gate| gate.matches(labels)));
        let reasons = || node.and_then(|node| node.stored.record()).into_iter().flat_map(|record| &record.reasons);
        let holding =
            || reasons().filter(|reason| reason.holds() && !matches!(reason.event.cause, Cause::Retirement(_)));
        // Standby has no health checks, so a dead instance would wait there for ever.
        let dead =
            member.lifecycle == Lifecycle::Standby && member.facts.as_ref().is_some_and(|facts| facts.state.is_off());
        let doomed = dead
            || holding().any(|reason| reason.event.cause.is_unavoidable())
            || node.is_some_and(|node| node.taints.iter().any(|taint| taint.key == AUTOSCALER_TAINT));
        let launched = member.facts.as_ref().and_then(|facts| facts.launched);
        Self {
            member,
            node,
            covered: managed && selected,
            born: launched.into_iter().chain(node.map(|node| node.created)).min().unwrap_or(world.now),
            newcomer,
            serving: member.lifecycle == Lifecycle::InService && node.is_some_and(Node::is_ready) && gated,
            leaving: doomed || holding().next().is_some(),
            doomed,
            outdated: Vec::new(),
            sick: None,
            at_risk: None,
            retirement: reasons().find_map(|reason| Some((reason, reason.event.cause.retirement()?))),
        }
    }

    pub fn is_available(&self) -> bool {
        self.serving && !self.leaving && !self.is_recorded_as_retiring()
    }

    /// This may outlast its entry: one that is called off has yet to be undone, and may be past undoing.
    pub fn is_recorded_as_retiring(&self) -> bool {
        self.retirement.is_some_and(|(reason, it)| reason.stage != Stage::Ended && it.phase > Phase::Queued)
    }

    /// Whether it is a replacement that is not serving, whether yet or for good.
    pub fn is_idle_newcomer(&self) -> bool {
        self.newcomer && !self.serving && self.member.lifecycle != Lifecycle::Standby
    }

    fn has_joined(&self) -> bool {
        self.member.lifecycle == Lifecycle::InService && self.node.is_some()
    }

    /// Whether it is not serving, and may yet: it is new, or has not been down for long.
    pub fn may_come_up(&self, patience: Duration, now: Timestamp) -> bool {
        let ready = self.details().and_then(|details| details.conditions.iter().find(|held| held.r#type == "Ready"));
        let since = ready.and_then(|ready| ready.since).map_or(self.born, |since| since.max(self.born));
        !self.serving && since.plus(patience) > now
    }

    pub fn details(&self) -> Option<&NodeDetails> {
        self.node?.details.as_deref()
    }

    /// Its Node's name, or else its id.
    pub fn name(&self) -> &str {
        self.node.map_or(self.member.instance.as_str(), |node| &node.name)
    }

    pub fn entry(&self, group: &Group, reason: Why, launch_first: bool, now: Timestamp) -> Entry {
        let (instance, node) = (self.member.instance.clone(), self.node.map(|node| node.name.clone()));
        Entry {
            instance,
            node,
            group: group.name.clone(),
            reason,
            launch_first,
            phase: Phase::Admitted,
            since: now,
            admitted: now,
        }
    }

    /// Whether there are still grounds to retire it for this reason.
    pub fn warrants(&self, why: Why, now: Timestamp) -> bool {
        match why {
            Why::Unhealthy | Why::NeverJoined => self.sick.is_some_and(|(_, due)| due <= now),
            Why::Drifted | Why::Expired | Why::Requested => !self.outdated.is_empty(),
            // It takes the policy's own word, since a record alone would skip the second look.
            Why::Empty | Why::Underutilized => false,
            Why::Rebalance | Why::Maintenance => self.at_risk.is_some(),
        }
    }

    fn outdated(&self, now: Timestamp, policy: &Policy, spec: &PolicySpec, group: &Group) -> Vec<Why> {
        let Some(terms) = &spec.replacement else { return Vec::new() };
        // A time still to come would have every replacement replaced until then.
        let requested = policy.replace_before.is_some_and(|before| self.born < before && before <= now);
        let expired = terms.max_age.is_some_and(|age| self.born.plus(age.0) <= now);
        let drifted = terms.on_drift && group.has_drifted(self.member);
        [(Why::Requested, requested), (Why::Drifted, drifted), (Why::Expired, expired)]
            .into_iter()
            .filter_map(|(why, holds)| holds.then_some(why))
            .collect()
    }

    fn sickness(&self, repair: &Repair) -> Option<(Why, Timestamp)> {
        if self.member.lifecycle == Lifecycle::Standby || self.doomed {
            return None;
        }
        let Some(node) = self.node else {
            let limit = Some(repair.startup_timeout.0).filter(|limit| !limit.is_zero());
            return limit.map(|limit| (Why::NeverJoined, self.born.plus(limit)));
        };
        let conditions = &self.details()?.conditions;
        let due = repair.conditions.iter().filter_map(|bad| {
            let held = conditions.iter().find(|held| held.r#type == bad.r#type && held.status == bad.status)?;
            Some(held.since.unwrap_or(node.created).plus(bad.timeout.0))
        });
        due.min().map(|due| (Why::Unhealthy, due))
    }

    fn risk(&self, world: &World<'_>, spec: &PolicySpec) -> Option<Why> {
        let reasons = &self.node?.stored.record()?.reasons;
        reasons.iter().filter(|reason| reason.stage != Stage::Ended).find_map(|reason| match reason.event.cause {
            Cause::Rebalance => (spec.rebalance.as_ref()?.action == Action::Replace).then_some(Why::Rebalance),
            Cause::ScheduledChange(_) => {
                let section = spec.maintenance.as_ref().filter(|section| section.action == Action::Replace)?;
                let lead_time = section.lead_time.map(|lead| lead.0).or(world.limits.maintenance_lead_time);
                // One without a start, such as a drill, is no grounds to terminate anything.
                let start = reason.event.deadline?;
                lead_time.is_none_or(|lead| start.minus(lead) <= world.now).then_some(Why::Maintenance)
            }
            _ => None,
        })
    }
}
