//! `earlyCordon`: the nodes that are cordoned ahead of their drain.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{Pass, group::GroupView, member::MemberView};
use crate::{
    InstanceId, TimeExt,
    policy::{Mode, status::Blocked},
};

/// A blocked node is cordoned for one part in this many of the time.
const CYCLE: u32 = 5;

impl Pass<'_> {
    /// The outdated nodes of a group that are kept cordoned, so that pods move only once.
    pub(super) fn early_cordons<'a>(&self, census: &'a GroupView<'_>) -> HashSet<&'a InstanceId> {
        if !self.terms.early_cordon {
            return HashSet::new();
        }
        let is_retiring = |seen: &MemberView<'_>| self.entry(&seen.member.instance).is_some();
        let outdated = || census.members.iter().filter(|seen| !seen.outdated.is_empty());
        let is_blocked = |seen: &MemberView<'_>| {
            self.cordoned.contains(&seen.member.instance) || (is_retiring(seen) && self.cordoned_until(seen).is_some())
        };
        let mut cordons: HashSet<_> = outdated().filter(|it| is_blocked(it)).map(|it| &it.member.instance).collect();

        let current: Vec<_> = census.members.iter().filter(|it| it.takes_pods() && it.outdated.is_empty()).collect();
        // Nothing was launched for the pods of a node that AWS takes.
        let interrupted = census.members.iter().any(|seen| seen.doomed && !is_retiring(seen));
        if interrupted || !self.notes.halts.is_empty() || !current.iter().any(|seen| seen.newcomer) {
            return cordons;
        }
        // Pods with a volume cannot leave their zone. Until that has a new node, the last to go stays open.
        let served: HashSet<_> = current.iter().map(|seen| &seen.member.zone).collect();
        let could_stay =
            |seen: &&MemberView<'_>| seen.is_available() && !is_blocked(seen) && !seen.is_cordoned_by_others();
        let mut open: Vec<_> = outdated().filter(could_stay).collect();
        open.sort_by_key(|seen| (!is_retiring(seen), seen.born));
        let last: HashMap<_, _> = open.iter().map(|seen| (&seen.member.zone, &seen.member.instance)).collect();
        let has_room = |seen: &&MemberView<'_>| {
            served.contains(&seen.member.zone)
                || last.get(&seen.member.zone).is_some_and(|it| **it != seen.member.instance)
        };
        let moving = self.is_moving(census);
        let due = outdated().filter(has_room).filter(|seen| is_retiring(seen) || (moving && seen.serving));
        cordons.extend(due.map(|seen| &seen.member.instance));
        cordons
    }

    /// Whether the roll moves: also between batches, but not while nothing is likely to.
    fn is_moving(&self, census: &GroupView<'_>) -> bool {
        let stopped = self.mode == Mode::Paused || census.obstacle().or_else(|| self.outage()).is_some();
        let busy = self.entries.iter().any(|entry| entry.group == census.group.name && entry.reason.is_roll());
        // After each drain, the pods that moved commonly block the next node until they are Ready.
        let settling = census
            .memory
            .last_replacement
            .is_some_and(|last| self.notes.limit > 0 && last.plus(self.terms.ready_timeout.0) > self.input.now);
        let rolling = census.memory.roll_started.is_some() && (settling || self.notes.is_between_batches());
        !stopped && (busy || rolling)
    }

    /// The blocked nodes whose last cordon still matters.
    pub(super) fn lately_blocked(&self) -> Vec<Blocked> {
        let members = || self.groups.iter().flat_map(|census| &census.members);
        let matters = |blocked: &&Blocked| {
            blocked.cordoned.plus(self.cordon_time().saturating_mul(CYCLE)) > self.input.now
                && members().any(|seen| seen.name() == blocked.node && !seen.outdated.is_empty())
        };
        self.policy.status.blocked.iter().filter(|_| self.terms.early_cordon).filter(matters).cloned().collect()
    }

    /// Whether a blocked node may be cordoned now. Operators such as `CloudNativePG` move a primary only then.
    pub(super) fn may_cordon(&self, seen: &MemberView<'_>) -> bool {
        let tried = self.blocked.iter().any(|blocked| blocked.node == seen.name());
        self.mode == Mode::Act && seen.is_available() && !tried
    }

    /// Whether pods would have somewhere to go with this node cordoned: in its group, or, if it is that group's only
    /// one, in another.
    pub(super) fn has_open_neighbour(&self, census: &GroupView<'_>, seen: &MemberView<'_>) -> bool {
        let is_open = |other: &MemberView<'_>| {
            let instance = &other.member.instance;
            let taken = *instance == seen.member.instance || self.cordoned.contains(instance);
            other.takes_pods() && !taken && self.entry(instance).is_none()
        };
        if census.size() > 1 {
            census.members.iter().any(is_open)
        } else {
            self.groups.iter().flat_map(|census| &census.members).any(is_open)
        }
    }

    /// When a blocked node's cordon ends, if that is still to come.
    pub(super) fn cordoned_until(&self, seen: &MemberView<'_>) -> Option<Timestamp> {
        let blocked = self.blocked.iter().find(|blocked| blocked.node == seen.name())?;
        Some(blocked.cordoned.plus(self.cordon_time()))
            .filter(|until| *until > self.input.now && self.mode == Mode::Act)
    }

    fn cordon_time(&self) -> Duration {
        self.terms.drain_timeout.0
    }
}
