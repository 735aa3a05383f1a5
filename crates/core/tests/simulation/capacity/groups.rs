//! Auto Scaling, and the cluster-autoscaler that sets the spot groups' sizes.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use vacate_core::{
    CallResult, Failure, FailureKind, Group, InstanceId, Lifecycle, TimeExt,
    policy::{LaunchPurpose, LaunchStatus},
};

use super::{
    Capacity, World,
    nodes::{Instance, Origin},
    scenario::{GroupSpec, ZONES},
};
use crate::harness::{GroupWrite, instance, member, secs};

/// How long cluster-autoscaler waits for capacity, and then leaves the group alone.
const AUTOSCALER_PATIENCE: Duration = secs(35);

#[derive(Default)]
pub struct AutoScalingGroup {
    pub desired: usize,
    /// Those of the instances that it has lost and will replace, oldest first.
    vacancies: VecDeque<Option<Origin>>,
    /// When it last had its desired capacity.
    whole: Timestamp,
    /// When cluster-autoscaler last gave up on it.
    cancelled: Timestamp,
}

impl Capacity {
    pub fn describe(&self, group: usize) -> Group {
        let GroupSpec { name, spot, zones, max, capacity_rebalance, .. } = self.scenario.groups[group].clone();
        let listed = self.those(|it| it.group == group && it.lifecycle != Lifecycle::Out).into_iter();
        let tag =
            (spot && self.scenario.autoscaler).then(|| ("k8s.io/cluster-autoscaler/enabled".into(), "true".into()));
        Group {
            name,
            tags: tag.into_iter().collect(),
            desired: self.groups[group].desired,
            max,
            zones: zones.into_iter().map(String::from).collect(),
            capacity_rebalance,
            has_scaling_policy: Some(false),
            members: listed.map(|at| member(at, self.machines[at].lifecycle, self.machines[at].zone)).collect(),
            ..Group::default()
        }
    }

    /// The instances that a group does not try to replace.
    pub fn capacity(&self, group: usize) -> Vec<usize> {
        let rebalances = self.scenario.groups[group].capacity_rebalance;
        self.those(|it| it.group == group && it.is_counted() && !(rebalances && it.warned.is_some()))
    }
}

impl World {
    pub fn build_groups(&mut self) {
        for (group, GroupSpec { size, zones, .. }) in self.model.scenario.groups.clone().into_iter().enumerate() {
            self.model.groups.push(AutoScalingGroup { desired: size, ..AutoScalingGroup::default() });
            for zone in zones.into_iter().cycle().take(size) {
                self.add_running(group, zone);
            }
        }
    }

    fn is_exhausted(&self, group: usize, zone: &str) -> bool {
        self.model.troubles.exhausted.get(&(group, zone.to_owned())).is_some_and(|until| self.is_before(*until))
    }

    /// Each group launches what it lacks, in its emptiest zone that has capacity.
    pub fn keep_desired_capacity(&mut self) {
        for group in 0..self.model.groups.len() {
            let (capacity, desired) = (self.model.capacity(group), self.model.groups[group].desired);
            let size = |zone: &&str| capacity.iter().filter(|at| self.model.machines[**at].zone == *zone).count();
            let zones = self.model.scenario.groups[group].zones.iter().copied();
            let zone = zones.filter(|zone| !self.is_exhausted(group, zone)).min_by_key(size);
            if capacity.len() >= desired {
                self.model.groups[group].whole = self.now;
                self.model.groups[group].vacancies.clear();
                capacity[desired..].iter().for_each(|at| self.shut_down(*at));
            } else if let Some(zone) = zone.filter(|_| self.chance(70)) {
                let origin = self.model.groups[group].vacancies.pop_front().flatten();
                if origin.is_some() {
                    self.reach("a group replaced a fallback instance");
                }
                self.launch(group, zone, origin.map(|it| Origin { inherited: true, ..it }));
            }
        }
    }

    /// Terminates an instance, and leaves its group to replace it.
    pub fn replace(&mut self, at: usize) {
        let Instance { group, origin, .. } = self.model.machines[at];
        if self.model.machines[at].is_counted() && !self.model.scenario.groups[group].spot {
            self.model.groups[group].vacancies.push_back(origin);
        }
        self.shut_down(at);
    }

    fn set_desired(&mut self, group: usize, desired: usize) {
        self.note(format_args!("the desired capacity of group {group} is {desired}"));
        self.model.groups[group].desired = desired;
    }

    /// Cancels capacity that does not come, and asks for more only for pods that are pending.
    pub fn autoscale(&mut self) {
        for group in 0..self.model.groups.len() {
            let (spec, now) = (&self.model.scenario.groups[group], self.now);
            if !(spec.spot && self.model.scenario.autoscaler) {
                continue;
            }
            let AutoScalingGroup { desired, whole, cancelled, .. } = self.model.groups[group];
            let has_pending = self.model.pods.values().any(|pod| {
                pod.refused && pod.created.plus(secs(10)) < now && spec.zones.iter().any(|zone| pod.suits(zone))
            });
            let is_idle = whole.plus(secs(1)) >= now && !self.model.machines.iter().any(|it| it.is_starting(now));
            if whole.plus(AUTOSCALER_PATIENCE) < now && self.model.capacity(group).len() < desired {
                self.reach("cluster-autoscaler cancelled capacity");
                self.model.groups[group].cancelled = now;
                self.set_desired(group, self.model.capacity(group).len());
            } else if has_pending && is_idle && desired < spec.max && cancelled.plus(AUTOSCALER_PATIENCE) < now {
                self.set_desired(group, desired + 1);
            }
        }
    }

    pub fn write_group(&mut self, at: usize, write: GroupWrite) -> CallResult<bool> {
        let Instance { group, lifecycle, .. } = self.model.machines[at];
        let rejected = |why| Err(Failure::new(FailureKind::Rejected, why));
        match write {
            GroupWrite::EnterStandby if self.is_before(self.model.troubles.standby_denied) => {
                self.reach("Standby was denied");
                return Err(Failure::new(FailureKind::Denied, "not authorized"));
            }
            GroupWrite::EnterStandby if lifecycle != Lifecycle::InService => return rejected("it is not in service"),
            GroupWrite::EnterStandby => {
                self.check_standby(at);
                self.set_lifecycle(at, Lifecycle::Standby);
            }
            GroupWrite::ExitStandby => self.check_exit_from_standby(),
            _ if !self.model.machines[at].is_present() => return rejected("it is terminating"),
            GroupWrite::Terminate => {
                self.check_termination(at);
                self.replace(at);
            }
            GroupWrite::Remove => {
                self.check_removal(at);
                self.set_desired(group, self.model.groups[group].desired.saturating_sub(1));
                self.shut_down(at);
            }
        }
        Ok(true)
    }

    /// `LaunchInstances`, whose reply to a token never changes. IAM comes first.
    pub fn launch_instances(&mut self, launch: &LaunchStatus, policy: u64) -> CallResult<InstanceId> {
        if self.is_before(self.model.troubles.launch_denied) {
            self.reach("a launch was denied");
            return Err(Failure::new(FailureKind::Denied, "not authorized"));
        }
        if let Some(reply) = self.model.replies.get(&launch.token).cloned() {
            self.reach("a token was used again");
            return reply;
        }
        let (request, scenario) = (&launch.request, &self.model.scenario);
        let (group, for_group) = (scenario.group(&request.group), scenario.group(&request.for_group));
        let zone = ZONES.into_iter().find(|zone| *zone == request.zone).unwrap();
        let desired = self.model.groups[group].desired;
        let reply = if desired >= scenario.groups[group].max || self.is_exhausted(group, zone) {
            self.reach("a launch failed");
            Err(Failure::new(FailureKind::Rejected, "the group is at its maximum size, or there is no capacity"))
        } else {
            self.set_desired(group, desired + 1);
            let at = self.launch(group, zone, Some(Origin { for_group, policy, inherited: false }));
            if request.purpose == LaunchPurpose::Fallback {
                self.check_max_nodes(group, policy);
            } else {
                self.note_return(launch, at);
            }
            Ok(instance(at))
        };
        self.model.replies.insert(launch.token.clone(), reply.clone());
        reply
    }
}
