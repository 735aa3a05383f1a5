//! Target groups, and what a load balancer controller does to them.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::Aws;

/// A target group of an Application or Network Load Balancer.
#[derive(Clone, Debug)]
pub struct TargetGroup {
    /// `instance` at first. The targets of an `ip` group are addresses.
    pub target_type: &'static str,
    /// Whether a load balancer forwards to it. If none does, its targets are `unused`.
    pub has_load_balancer: bool,
    /// How long a target drains once it is deregistered. 300 s at first.
    pub deregistration_delay: Duration,
    /// Each with the end of its draining, once that has begun.
    targets: BTreeMap<String, Option<Instant>>,
}

impl Default for TargetGroup {
    fn default() -> Self {
        let deregistration_delay = Duration::from_mins(5);
        Self { target_type: "instance", has_load_balancer: true, deregistration_delay, targets: BTreeMap::new() }
    }
}

impl TargetGroup {
    /// Adds a healthy target.
    pub fn register(&mut self, id: &str) {
        self.targets.insert(id.to_owned(), None);
    }

    /// Its targets and their states. One that has finished draining is no longer listed.
    pub(super) fn states(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.targets.iter().filter_map(|(id, drained)| match drained {
            Some(drained) if *drained <= Instant::now() => None,
            Some(_) => Some((id.as_str(), "draining")),
            None => Some((id.as_str(), if self.has_load_balancer { "healthy" } else { "unused" })),
        })
    }
}

impl Aws {
    /// Changes a target group, which is created if need be.
    pub fn edit_target_group(&self, name: &str, edit: impl FnOnce(&mut TargetGroup)) {
        edit(self.0.fleet.lock().target_groups.entry(name.to_owned()).or_default());
    }

    /// Deletes a target group.
    pub fn remove_target_group(&self, name: &str) {
        assert!(self.0.fleet.lock().target_groups.remove(name).is_some(), "there is no target group {name}");
    }

    /// Starts to drain a target from all its groups, as a load balancer controller does for an excluded Node.
    pub fn deregister_target(&self, id: &str) {
        self.0.journal.note(format!("{id} is deregistered from its target groups"));
        for group in self.0.fleet.lock().target_groups.values_mut() {
            if let Some(drained) = group.targets.get_mut(id) {
                drained.get_or_insert(Instant::now() + group.deregistration_delay);
            }
        }
    }

    /// Removes a target from all its groups, as if their delays had passed.
    pub fn finish_draining(&self, id: &str) {
        self.0.journal.note(format!("{id} has left its target groups"));
        for group in self.0.fleet.lock().target_groups.values_mut() {
            group.targets.remove(id);
        }
    }
}
