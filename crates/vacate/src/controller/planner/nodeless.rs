//! Since when members of a group have been without a Node.
//!
//! The planner counts that from an instance's launch. But one that ran in a warm pool was launched long before its
//! group called on it, and one whose Node has just gone may be dying, or about to register again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use vacate_core::{
    InstanceId,
    policy::{Group, Lifecycle},
};

#[derive(Default)]
pub struct Nodeless {
    groups: HashSet<String>,
    /// None for one that had no Node when its group was first seen.
    since: HashMap<InstanceId, Option<Timestamp>>,
}

impl Nodeless {
    /// Has each member that was seen to arrive without a Node, or to lose it, count as launched at that time.
    pub fn redate(&mut self, groups: &mut [Group], now: Timestamp) {
        let before = std::mem::take(self);
        for group in groups {
            self.groups.insert(group.name.clone());
            let if_new = before.groups.contains(&group.name).then_some(now);
            for member in group.members.iter_mut().filter(|it| it.node.is_none() && it.lifecycle != Lifecycle::Out) {
                let since = before.since.get(&member.instance).copied().unwrap_or(if_new);
                self.since.insert(member.instance.clone(), since);
                if let Some(facts) = member.facts.as_mut().filter(|_| since.is_some()) {
                    Arc::make_mut(facts).launched = since;
                }
            }
        }
    }
}
