//! Which of its instances a group can spare, and where it can take one more.

use std::collections::BTreeMap;

use crate::{Group, Lifecycle, Member};

pub const AT_MINIMUM: &str = "its group would fall below its minimum size";
pub const UNBALANCED: &str = "its group has more instances in another zone";

/// A group's capacity, as removals would leave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSize {
    above_minimum: usize,
    /// By zone, in the order of their names. Empty if the group does not rebalance.
    zones: Vec<(String, usize)>,
}

/// An instance's part of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    zone: Option<usize>,
    weight: usize,
}

impl GroupSize {
    pub fn of(group: &Group) -> Self {
        let mut zones: BTreeMap<_, _> = group.zones.iter().map(|zone| (zone.as_str(), 0)).collect();
        for member in &group.members {
            let counts = matches!(member.lifecycle, Lifecycle::InService | Lifecycle::Pending);
            *zones.entry(&member.zone).or_default() += if counts { member.weight } else { 0 };
        }
        let zones =
            zones.into_iter().filter(|_| !group.rebalance_suspended).map(|(zone, size)| (zone.to_owned(), size));
        Self { above_minimum: group.desired.saturating_sub(group.min), zones: zones.collect() }
    }

    pub fn share(&self, member: &Member) -> Share {
        Share { zone: self.zones.iter().position(|(zone, _)| *zone == member.zone), weight: member.weight }
    }

    pub fn objection(&self, share: Share) -> Option<&'static str> {
        if share.weight > self.above_minimum {
            Some(AT_MINIMUM)
        } else {
            self.has_fuller_zone(share).then_some(UNBALANCED)
        }
    }

    /// If so, the group would even the zones out by launching one instance and terminating another.
    pub fn has_fuller_zone(&self, share: Share) -> bool {
        share.zone.is_some_and(|own| self.zones.iter().any(|(_, size)| *size > self.zones[own].1))
    }

    /// Whether one more instance there leaves the zones even, and so does its removal.
    pub fn can_grow_in(&self, zone: &str) -> bool {
        let own = self.zones.iter().find(|(it, _)| it == zone);
        own.is_none_or(|(_, own)| self.zones.iter().all(|(_, size)| (*own..=own + 1).contains(size)))
    }

    pub fn remove(&mut self, share: Share) {
        self.above_minimum = self.above_minimum.saturating_sub(share.weight);
        if let Some((_, size)) = share.zone.map(|zone| &mut self.zones[zone]) {
            *size = size.saturating_sub(share.weight);
        }
    }

    /// Undoes a removal that met no objection.
    pub fn restore(&mut self, share: Share) {
        self.above_minimum += share.weight;
        if let Some((_, size)) = share.zone.map(|zone| &mut self.zones[zone]) {
            *size += share.weight;
        }
    }
}
