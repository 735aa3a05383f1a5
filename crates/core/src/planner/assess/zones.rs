//! Telling a zone's outage from its nodes' own faults.
//!
//! The instances of an impaired zone are mostly sound, and a zonal shift keeps them on purpose. All of the cluster's
//! Nodes bear witness, since a policy may have just one in each zone.
//!
//! A zone's only node is repaired like any other, and a new process does not know of Nodes that were deleted before it.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;

use crate::{Node, Readiness, Reason, TimeExt, planner::PlanInput, policy::spec::UnhealthyCondition};

/// Failures this close to each other have one cause.
const TOGETHER: Duration = Duration::from_mins(5);
/// A node that is back counts as failed this much longer, so that the last to come back are not taken for broken.
const RECOVERY: Duration = Duration::from_mins(2);

/// Each with words that say so.
pub type ImpairedZones<'a> = BTreeMap<&'a str, String>;

/// The zones in which most of several nodes have failed together with a group's. A node
/// fails by not being Ready, by losing its Node while it runs, or by matching one of the `rules`.
pub fn impaired<'a>(input: &PlanInput<'a>, rules: &[UnhealthyCondition]) -> ImpairedZones<'a> {
    let members = input.groups.iter().flat_map(|group| &group.members);
    let (mut failures, mut deleted) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for member in members.filter(|member| !member.zone.is_empty() && !member.lifecycle.is_leaving()) {
        let lost = member.node_lost.filter(|_| member.facts.as_ref().is_some_and(|info| !info.state.is_off()));
        deleted.extend(lost.map(|since| (member.zone.as_str(), since)));
        if let Some(State::Failed(since)) =
            member.node.as_ref().map_or(lost.map(State::Failed), |it| State::of(it, rules))
        {
            failures.entry(member.zone.as_str()).or_default().push(since);
        }
    }
    let judge = |(zone, times): (&'a str, Vec<Timestamp>)| {
        let listed = input.nodes.iter().filter(|it| it.zone == zone).filter_map(|it| State::of(it, rules));
        let deleted = deleted.iter().filter(|(of, _)| *of == zone).map(|(_, since)| State::Failed(*since));
        let states: Vec<_> = listed.chain(deleted).collect();
        let mut counts = times.into_iter().map(|time| count(&states, time, input.now));
        let (failed, total) = counts.find(|(failed, total)| *failed > 1 && failed * 2 > *total)?;
        Some((zone, format!("{failed} of {total} nodes in zone {zone} have failed together")))
    };
    failures.into_iter().filter_map(judge).collect()
}

enum State {
    Ready { since: Timestamp, created: Timestamp },
    Failed(Timestamp),
}

impl State {
    /// None for a Node that says nothing about its zone: it never came up, or its loss was announced.
    fn of(node: &Node, rules: &[UnhealthyCondition]) -> Option<Self> {
        if node.reasons().any(Reason::dooms_node) {
            return None;
        }
        let since = node.condition("Ready").and_then(|ready| ready.since).unwrap_or(node.created);
        let matched =
            |rule: &UnhealthyCondition| node.condition(&rule.r#type).filter(|it| it.status == rule.status)?.since;
        match node.readiness {
            Readiness::Ready => {
                Some(rules.iter().find_map(matched).map_or(Self::Ready { since, created: node.created }, Self::Failed))
            }
            Readiness::NotReady if since.as_second() <= node.created.as_second() => None,
            Readiness::NotReady | Readiness::Unreachable => Some(Self::Failed(since)),
        }
    }
}

/// How many nodes failed at about this time, and of how many. Those that failed at other times are left out.
fn count(states: &[State], time: Timestamp, now: Timestamp) -> (usize, usize) {
    let (together, lately) = (time.minus(TOGETHER)..=time.plus(TOGETHER), now.minus(RECOVERY));
    let verdicts = states.iter().filter_map(|state| match state {
        State::Failed(since) => together.contains(since).then_some(true),
        State::Ready { since, created } => Some(*created < time && *since > time.max(lately)),
    });
    verdicts.fold((0, 0), |(failed, total), has_failed| (failed + usize::from(has_failed), total + 1))
}
