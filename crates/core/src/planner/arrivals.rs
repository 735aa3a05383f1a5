//! Since when members have been in their group, and without a Node.
//!
//! EC2 tells only an instance's launch. But one that ran in a warm pool was launched long before its group called on
//! it, and one whose Node has just gone may be dying, or about to register again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{Group, InstanceId, Lifecycle};

/// Each time is none if it was so already when the group was first seen.
#[derive(Default)]
pub(super) struct Arrivals {
    groups: HashSet<String>,
    arrived: HashMap<InstanceId, Option<Timestamp>>,
    nodeless: HashMap<InstanceId, Option<Timestamp>>,
}

impl Arrivals {
    /// Dates each member. One that was seen to arrive without a Node, or to lose it, counts as launched at that time.
    pub fn date(&mut self, groups: &mut [Group], now: Timestamp) {
        let before = std::mem::take(self);
        for group in groups {
            self.groups.insert(group.name.clone());
            let if_new = before.groups.contains(&group.name).then_some(now);
            for member in group.members.iter_mut().filter(|it| it.lifecycle != Lifecycle::Out) {
                member.arrived = before.arrived.get(&member.instance).copied().unwrap_or(if_new);
                self.arrived.insert(member.instance.clone(), member.arrived);
                if member.node.is_some() {
                    continue;
                }
                let since = before.nodeless.get(&member.instance).copied().unwrap_or(if_new);
                self.nodeless.insert(member.instance.clone(), since);
                member.node_lost = since.filter(|_| since > member.arrived);
                if let Some(info) = member.facts.as_mut().filter(|_| since.is_some()) {
                    Arc::make_mut(info).launched = since;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Member;

    #[test]
    fn a_node_counts_as_lost_only_if_it_was_seen() {
        let member = |has_node: bool| Member {
            instance: InstanceId::parse("i-00000001").unwrap(),
            lifecycle: Lifecycle::InService,
            zone: String::new(),
            instance_type: String::new(),
            weight: 1,
            protected: false,
            launch: None,
            arrived: None,
            node_lost: None,
            node: has_node.then(Arc::default),
            facts: None,
        };
        // In each reading, one second apart: whether it has a Node, if it is a member at all.
        for (readings, lost) in [
            (&[Some(true), Some(false), Some(false)], Some(1)),
            (&[None, Some(true), Some(false)], Some(2)),
            (&[None, Some(false), Some(false)], None),
            (&[Some(false), Some(false), Some(false)], None),
        ] {
            let (mut arrivals, mut groups) = (Arrivals::default(), [Group::default()]);
            for (second, reading) in (0..).zip(readings) {
                groups[0].members = reading.map(member).into_iter().collect();
                arrivals.date(&mut groups, Timestamp::from_second(second).unwrap());
            }
            assert_eq!(groups[0].members[0].node_lost.map(Timestamp::as_second), lost, "{readings:?}");
        }
    }
}
