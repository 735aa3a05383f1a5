//! Instances and their Nodes, from launch to termination.

use std::sync::Arc;

use jiff::Timestamp;
use vacate_core::{InstanceInfo, InstanceState, Lifecycle, Node, Patch, Readiness, TimeExt};

use super::{Capacity, World, scenario::READY_TIMEOUT};
use crate::harness::{apply, new_node, secs, set_readiness};

pub struct Instance {
    pub group: usize,
    pub zone: &'static str,
    pub lifecycle: Lifecycle,
    /// When it came to be in that state.
    pub since: Timestamp,
    pub launched: Timestamp,
    /// None if its group launched it for its own sake.
    pub origin: Option<Origin>,
    pub facts: Arc<InstanceInfo>,
    pub node: Option<Arc<Node>>,
    /// When its Node became Ready.
    pub came_up: Option<Timestamp>,
    /// When EC2 sent its spot warning.
    pub warned: Option<Timestamp>,
    /// Since when it is cordoned.
    pub cordoned: Option<Timestamp>,
}

/// The call to `LaunchInstances` that an instance is there for.
#[derive(Clone, Copy)]
pub struct Origin {
    pub for_group: usize,
    /// The UID of the policy.
    pub policy: u64,
    /// Its group launched it, in the place of the one that the call did.
    pub inherited: bool,
}

impl Instance {
    pub fn is_present(&self) -> bool {
        !matches!(self.lifecycle, Lifecycle::Terminating | Lifecycle::Out)
    }

    /// Whether it counts towards the desired capacity.
    pub fn is_counted(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Pending | Lifecycle::InService)
    }

    pub fn is_running(&self) -> bool {
        self.facts.state == InstanceState::Running
    }

    pub fn is_ready(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.readiness == Readiness::Ready)
    }

    pub fn takes_pods(&self) -> bool {
        self.is_ready() && self.node.as_ref().is_some_and(|node| !node.unschedulable && node.taints.is_empty())
    }

    /// Whether it may yet become Ready, for all that anyone can tell.
    pub fn is_starting(&self, now: Timestamp) -> bool {
        self.is_counted() && self.came_up.is_none() && now < self.launched.plus(READY_TIMEOUT)
    }
}

impl Capacity {
    pub fn those(&self, wanted: impl Fn(&Instance) -> bool) -> Vec<usize> {
        (0..self.machines.len()).filter(|at| wanted(&self.machines[*at])).collect()
    }
}

impl World {
    fn add_machine(&mut self, group: usize, zone: &'static str, origin: Option<Origin>) -> usize {
        let spec = &self.model.scenario.groups[group];
        let facts = Arc::new(InstanceInfo {
            managed: true,
            group: Some(spec.name.clone()),
            launched: Some(self.now),
            zone: zone.into(),
            lifecycle: if spec.spot { "spot" } else { "" }.into(),
            ..InstanceInfo::default()
        });
        let (lifecycle, since, launched) = (Lifecycle::Pending, self.now, self.now);
        let (node, came_up, warned, cordoned) = Default::default();
        let machine =
            Instance { group, zone, lifecycle, since, launched, origin, facts, node, came_up, warned, cordoned };
        self.model.machines.push(machine);
        self.model.machines.len() - 1
    }

    pub fn add_running(&mut self, group: usize, zone: &'static str) {
        let at = self.add_machine(group, zone, None);
        self.set_lifecycle(at, Lifecycle::InService);
        self.report(at, Readiness::Ready);
    }

    pub fn launch(&mut self, group: usize, zone: &'static str, origin: Option<Origin>) -> usize {
        let at = self.add_machine(group, zone, origin);
        self.note(format_args!("{at} is launched in group {group}, {zone}"));
        self.sometime(1..5, move |world| {
            if world.model.machines[at].lifecycle == Lifecycle::Pending {
                world.set_lifecycle(at, Lifecycle::InService);
            }
        });
        let percent = if origin.is_some() { 15 } else { 4 };
        if self.model.scenario.calm || self.is_calm() || !self.chance(percent) {
            self.sometime(self.model.scenario.boot.clone(), move |world| world.report(at, Readiness::Ready));
            self.after(secs(self.model.scenario.boot.start - 3), move |world| world.report(at, Readiness::NotReady));
        } else {
            // The policy repairs nothing, so a person has to, unless the instance is in a ledger.
            self.after(READY_TIMEOUT + self.luck.storm, move |world| {
                if origin.is_none_or(|origin| world.is_deleted(origin.policy)) {
                    world.replace(at);
                }
            });
        }
        at
    }

    /// The kubelet reports, and registers its Node if there is none.
    fn report(&mut self, at: usize, readiness: Readiness) {
        let (machine, now) = (&mut self.model.machines[at], self.now);
        if machine.is_running() && machine.is_present() {
            machine.node.get_or_insert_with(|| new_node(at, machine.zone, now));
            machine.came_up = (readiness == Readiness::Ready).then_some(now);
            self.note(format_args!("{at} is {readiness:?}"));
            self.edit_node(at, |node| set_readiness(node, readiness, now));
        }
    }

    pub fn set_lifecycle(&mut self, at: usize, lifecycle: Lifecycle) {
        self.note(format_args!("{at} is {lifecycle:?}"));
        let machine = &mut self.model.machines[at];
        (machine.lifecycle, machine.since) = (lifecycle, self.now);
    }

    pub fn shut_down(&mut self, at: usize) {
        if self.model.machines[at].is_present() {
            self.set_lifecycle(at, Lifecycle::Terminating);
            self.sometime(1..4, move |world| world.power_off(at));
            self.sometime(4..8, move |world| world.set_lifecycle(at, Lifecycle::Out));
        }
    }

    /// The instance dies. Its group notices late, and in Standby never.
    pub fn die(&mut self, at: usize) {
        self.power_off(at);
        self.sometime(2..30, move |world| match world.model.machines[at].lifecycle {
            Lifecycle::Standby => world.reach("a dead instance stayed in Standby"),
            _ => world.replace(at),
        });
    }

    fn power_off(&mut self, at: usize) {
        if !self.model.machines[at].is_running() {
            return;
        }
        self.note(format_args!("{at} is off"));
        Arc::make_mut(&mut self.model.machines[at].facts).state = InstanceState::Terminated;
        let now = self.now;
        self.edit_node(at, |node| set_readiness(node, Readiness::Unreachable, now));
        self.sometime(0..10, move |world| {
            world.model.machines[at].node = None;
            world.collect_pods(at);
            world.feed_index(at);
        });
    }

    fn edit_node(&mut self, at: usize, edit: impl FnOnce(&mut Node)) {
        let machine = &mut self.model.machines[at];
        let Some(node) = machine.node.as_mut().map(Arc::make_mut) else { return };
        edit(node);
        self.model.version += 1;
        node.version = self.model.version;
        machine.cordoned = node.unschedulable.then(|| machine.cordoned.unwrap_or(self.now));
        self.feed_index(at);
        self.schedule();
    }

    pub fn patch_node(&mut self, at: usize, patch: &Patch) -> Option<Arc<Node>> {
        if self.model.machines[at].node.as_ref()?.version == patch.base.version {
            self.edit_node(at, |node| apply(patch, node));
            self.check_budget();
        }
        self.model.machines[at].node.clone()
    }
}
