//! Live groups, which launch and terminate instances to keep to their desired capacity.
//!
//! Where AWS leaves it open whether a call is refused, the stand-in refuses.

use std::cmp::Reverse;

use tokio::time::Instant;

use super::{
    Aws, Fleet, Group, Instance, LifecycleAction, Transition,
    autoscaling::invalid,
    error::{Error, Result},
};
use crate::Event;

/// A live group's sizes, in instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Its minimum size.
    pub min: usize,
    /// Its desired capacity. Instances in Standby do not count towards it.
    pub desired: usize,
    /// Its maximum size.
    pub max: usize,
}

impl Fleet {
    /// Takes every live group one step on, and returns the lifecycle actions that this starts.
    pub(super) fn scale(&mut self) -> Vec<LifecycleAction> {
        let live = self.groups.iter().filter_map(|(name, group)| Some((name.clone(), group.capacity?, group.clone())));
        let mut actions = Vec::new();
        for (name, capacity, group) in live.collect::<Vec<_>>() {
            for id in self.members(&name).map(|instance| instance.id.clone()).collect::<Vec<_>>() {
                actions.extend(self.advance(&id, &name, &group));
            }
            actions.extend(self.fill(&name, &group, capacity));
            for _ in capacity.desired..self.counted(&name).count() {
                actions.extend(self.victim(&name, &group).map(|id| self.begin_termination(&id)).unwrap_or_default());
            }
        }
        actions
    }

    fn advance(&mut self, id: &str, name: &str, group: &Group) -> Vec<LifecycleAction> {
        let is_dead = self.notices_death(id, group);
        let is_replaced = self.is_rebalanced(id, name) && {
            let in_service = self.counted(name).filter(|it| it.lifecycle_state == "InService").count();
            group.capacity.is_some_and(|capacity| in_service >= capacity.desired)
        };
        let vanishes = is_dead && self.unverified.dead_standby_vanishes;
        let instance = self.instance_mut(id);
        match instance.lifecycle_state {
            "Pending" => instance.lifecycle_state = "InService",
            "EnteringStandby" if !group.targets_draining => instance.lifecycle_state = "Standby",
            "Terminating" => (instance.state, instance.lifecycle_state) = ("terminated", "Terminated"),
            "Standby" if vanishes => instance.lifecycle_state = "Terminated",
            // The health check passes over instances in Standby.
            "InService" if is_dead || is_replaced => return self.begin_termination(id),
            _ => {}
        }
        Vec::new()
    }

    fn notices_death(&mut self, id: &str, group: &Group) -> bool {
        if self.instances[id].state == "running" {
            self.dead_since.remove(id);
            return false;
        }
        self.dead_since.entry(id.to_owned()).or_insert_with(Instant::now).elapsed() >= group.notices_after
    }

    fn is_rebalanced(&self, id: &str, group: &str) -> bool {
        self.at_risk.contains(id) && self.groups[group].capacity_rebalance
    }

    /// Launches what a group is short of, when that is due.
    fn fill(&mut self, name: &str, group: &Group, Capacity { desired, max, .. }: Capacity) -> Vec<LifecycleAction> {
        let standby = self.members(name).filter(|it| it.lifecycle_state.ends_with("Standby")).count();
        let limit = if self.unverified.standby_counts_towards_max { max.saturating_sub(standby) } else { usize::MAX };
        let shortfall = desired.min(limit).saturating_sub(self.counted(name).count());
        let (now, mut actions) = (Instant::now(), Vec::new());
        if shortfall > 0 && !group.launch_suspended {
            if now < *self.next_launch.entry(name.to_owned()).or_insert(now + group.launches_after) {
                return actions;
            }
            for _ in 0..shortfall {
                let Some(started) = self.launch(name, group) else {
                    self.next_launch.insert(name.to_owned(), now + group.retries_after);
                    return actions;
                };
                actions.extend(started);
            }
        }
        self.next_launch.remove(name);
        actions
    }

    /// The default termination policy: the fullest zone, then an old template, then the oldest instance.
    fn victim(&self, name: &str, group: &Group) -> Option<String> {
        let current = group.launch.as_ref().and_then(|launch| self.resolve(launch)).map(|(launch, _)| launch);
        let in_service = self.counted(name).filter(|it| it.lifecycle_state == "InService" && !it.protected);
        let rank = |it: &&Instance| (Reverse(self.zone_size(name, &it.zone)), it.launch == current, it.launch_time);
        in_service.min_by_key(rank).map(|instance| instance.id.clone())
    }

    fn begin_termination(&mut self, id: &str) -> Vec<LifecycleAction> {
        self.pending.retain(|pending| pending.action.instance != id);
        self.instance_mut(id).lifecycle_state = "Terminating";
        self.start_hooks(id, Transition::Terminate)
    }

    /// All of them enter, or none.
    pub(super) fn enter_standby(&mut self, group: &str, ids: &[&str], decrement: bool) -> Result<()> {
        ids.iter().try_for_each(|id| self.expect_state(group, id, "InService"))?;
        self.resize(group, if decrement { -ids.len().cast_signed() } else { 0 })?;
        for &id in ids {
            self.instance_mut(id).lifecycle_state = "EnteringStandby";
            self.journal.record(Event::StandbyEntered { instance: id.to_owned() });
        }
        Ok(())
    }

    pub(super) fn exit_standby(&mut self, group: &str, id: &str) -> Result<()> {
        self.expect_state(group, id, "Standby")?;
        self.resize(group, 1)?;
        self.instance_mut(id).lifecycle_state = "Pending";
        self.journal.record(Event::StandbyExited { instance: id.to_owned() });
        Ok(())
    }

    pub(super) fn terminate(
        &mut self,
        id: &str,
        decrement: bool,
        pods_left: Option<Vec<String>>,
    ) -> Result<Vec<LifecycleAction>> {
        *self.terminate_calls.entry(id.to_owned()).or_default() += 1;
        let member = self.instances.get(id).filter(|instance| instance.lifecycle_state != "Terminated");
        let Some((group, state)) = member.and_then(|it| Some((it.group.clone()?, it.lifecycle_state))) else {
            return Err(invalid(format!("Instance Id not found - No managed instance found for instance ID: {id}")));
        };
        match state {
            "InService" | "Standby" | "Pending" | "Pending:Wait" | "Terminating:Retained" => {}
            "EnteringStandby" => return Err(Error::new("ScalingActivityInProgress", "An activity is in progress.")),
            _ => return Err(invalid(format!("The instance {id} cannot be terminated in the state {state}."))),
        }
        self.resize(&group, -isize::from(decrement))?;
        self.journal.record(Event::TerminationRequested { instance: id.to_owned(), decrement, pods_left });
        Ok(self.begin_termination(id))
    }

    fn expect_state(&self, group: &str, id: &str, state: &str) -> Result<()> {
        match self.members(group).find(|instance| instance.id == id) {
            None => Err(invalid(format!("The instance {id} is not part of Auto Scaling group {group}."))),
            Some(instance) if instance.lifecycle_state == state => Ok(()),
            Some(_) => Err(invalid(format!("The instance {id} is not in {state}."))),
        }
    }

    pub(super) fn resize(&mut self, group: &str, change: isize) -> Result<()> {
        let capacity = self.groups.get_mut(group).and_then(|group| group.capacity.as_mut());
        let Some(Capacity { min, desired, max }) = capacity else { return Ok(()) };
        let bound = if change < 0 { "min" } else { "max" };
        let resized = desired.checked_add_signed(change).filter(|resized| (*min..=*max).contains(resized));
        *desired = resized.ok_or_else(|| invalid(format!("This will violate group's {bound} size constraint.")))?;
        Ok(())
    }

    pub(super) fn members(&self, group: &str) -> impl Iterator<Item = &Instance> {
        let all = self.instances.values();
        all.filter(move |it| it.group.as_deref() == Some(group) && it.lifecycle_state != "Terminated")
    }

    /// The members that count towards the desired capacity.
    pub(super) fn counted(&self, group: &str) -> impl Iterator<Item = &Instance> {
        self.members(group).filter(move |it| {
            ["InService", "Pending", "ReplacingRootVolume"].iter().any(|state| it.lifecycle_state.starts_with(state))
                && !self.is_rebalanced(&it.id, group)
                && !self.beyond_desired.contains(&it.id)
        })
    }

    pub(super) fn zone_size(&self, group: &str, zone: &str) -> usize {
        self.counted(group).filter(|instance| instance.zone == zone).count()
    }
}

impl Aws {
    /// A live group's sizes.
    pub fn capacity(&self, group: &str) -> Capacity {
        let capacity = self.0.fleet.lock().groups.get(group).and_then(|group| group.capacity);
        capacity.unwrap_or_else(|| panic!("the stand-in has no live group {group}"))
    }

    /// Changes a live group's desired capacity, as an autoscaler might. The group picks the instances to terminate.
    pub fn set_desired(&self, group: &str, desired: usize) {
        self.0.journal.note(format!("the desired capacity of {group} is set to {desired}"));
        let capacity = Capacity { desired, ..self.capacity(group) };
        self.edit_group(group, |group| group.capacity = Some(capacity));
    }

    /// The instances that a group has now, in the order of their launch.
    pub fn members(&self, group: &str) -> Vec<Instance> {
        self.0.fleet.lock().members(group).cloned().collect()
    }

    /// Ends an instance without asking its group, as EC2 does two minutes after a spot warning.
    pub fn reclaim(&self, id: &str) {
        self.0.journal.note(format!("EC2 takes back {id}"));
        self.edit_instance(id, |instance| instance.state = "terminated");
    }

    /// How often `TerminateInstanceInAutoScalingGroup` has reached Auto Scaling for an instance, even to be refused.
    pub fn terminate_calls(&self, id: &str) -> usize {
        self.0.fleet.lock().terminate_calls.get(id).copied().unwrap_or_default()
    }

    /// Every instance that a live group has launched.
    pub(crate) fn launched(&self) -> Vec<Instance> {
        self.0.fleet.lock().instances.values().filter(|instance| instance.image.is_some()).cloned().collect()
    }
}
