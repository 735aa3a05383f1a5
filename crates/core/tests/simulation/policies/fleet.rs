//! The Auto Scaling groups, with their instances' Nodes and pods.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use vacate_core::{
    CallResult, Failure, FailureKind, Group, InstanceId, InstanceInfo, InstanceState, Launch, Lifecycle, Member, Node,
    Owner, Patch, Pod, Readiness, TimeExt, case::Eviction,
};
use vacate_scheduling::{Needs, NodeInfo, PodInfo, Progress, Role, Snapshot};

use super::{
    World,
    rules::History,
    scenario::{GROUPS, Image, MIN_SIZE, POLICIES, Scenario, WARM},
};
use crate::harness::{START, apply, details, instance, member, new_node, pick, secs, set_readiness};

#[derive(Default)]
pub struct Fleet {
    /// Each group's desired capacity.
    pub desired: Vec<usize>,
    /// The zone that is cut off, and since when. Nothing is launched there.
    pub outage: Option<(String, Timestamp)>,
    /// The version of the launch template, which all groups share. The second has the scenario's image, and all others a good one.
    pub template: u64,
    /// Every instance that there has been. Its place here is its name in the simulation.
    pub machines: Vec<Instance>,
    /// The API server's resource version.
    pub version: u64,
}

pub struct Instance {
    pub id: InstanceId,
    pub group: usize,
    pub policy: usize,
    pub lifecycle: Lifecycle,
    pub template: u64,
    pub image: Image,
    pub facts: Arc<InstanceInfo>,
    pub node: Option<Arc<Node>>,
    pub pods: Vec<Pod>,
    /// A budget refuses evictions until then.
    pub held_until: Timestamp,
    pub history: History,
}

impl Instance {
    pub fn is_present(&self) -> bool {
        !matches!(self.lifecycle, Lifecycle::Terminating | Lifecycle::Out)
    }

    pub fn is_ready(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.readiness == Readiness::Ready)
    }

    pub fn is_running(&self) -> bool {
        self.facts.state == InstanceState::Running
    }
}

fn launch(version: u64) -> Launch {
    Launch::Template { id: "lt".into(), version: Some(version) }
}

impl Fleet {
    /// A group as Auto Scaling describes it.
    pub fn describe(&self, group: usize, scenario: &Scenario) -> Group {
        let listed =
            self.machines.iter().enumerate().filter(|(_, it)| it.group == group && it.lifecycle != Lifecycle::Out);
        let members = listed
            .map(|(at, it)| Member { launch: Some(launch(it.template)), ..member(at, it.lifecycle, &it.facts.zone) });
        Group {
            name: GROUPS[group].into(),
            tags: BTreeMap::from([
                ("k8s.io/cluster-autoscaler/enabled".into(), "true".into()),
                ("policy".into(), POLICIES[scenario.policy_of(group)].into()),
            ]),
            desired: self.desired[group],
            min: MIN_SIZE,
            launch: Some(launch(self.template)),
            members: members.collect(),
            ..Group::default()
        }
    }

    /// The cluster as the scheduler sees it. Each node has room for ten pods.
    pub fn snapshot(&self) -> Snapshot {
        let pod = PodInfo {
            identity: Arc::default(),
            needs: Arc::new(Needs { requests: vec![("pods".into(), 1)], ..Needs::default() }),
            claims: Box::default(),
            role: Role::Replica,
            progress: Progress::Ready,
            deletion: None,
            protection: None,
            priority: 0,
            deletion_cost: 0,
        };
        let mut snapshot = Snapshot::default();
        for (machine, node) in self.machines.iter().filter_map(|machine| Some((machine, machine.node.as_ref()?))) {
            let (allocatable, takes_pods) = (vec![("pods".into(), 10)], machine.is_ready() && !node.unschedulable);
            let info = NodeInfo { allocatable, takes_pods, taints: node.taints.clone(), ..NodeInfo::default() };
            let pods = machine.pods.iter().map(|it| (it.name.as_str().into(), pod.clone())).collect();
            Arc::make_mut(&mut snapshot.nodes).insert(node.name.as_str().into(), Arc::new(info));
            Arc::make_mut(&mut snapshot.pods).insert(node.name.as_str().into(), Arc::new(pods));
        }
        snapshot
    }

    pub fn those(&self, wanted: impl Fn(&Instance) -> bool) -> Vec<usize> {
        (0..self.machines.len()).filter(|at| wanted(&self.machines[*at])).collect()
    }
}

impl World {
    pub fn build_fleet(&mut self) {
        (self.now, self.model.fleet.template) = (START.minus(secs(3600)), 1);
        self.model.fleet.desired.clone_from(&self.model.scenario.sizes);
        for (group, size) in self.model.scenario.sizes.clone().into_iter().enumerate() {
            self.set_desired(group, size);
            for _ in 0..size {
                let at = self.add_machine(group, Lifecycle::InService);
                self.join(at);
                self.warm_up(at);
                self.land_pod(at);
            }
        }
        self.now = START;
        self.tick();
    }

    /// What Auto Scaling and the scheduler do by themselves.
    fn tick(&mut self) {
        for (group, desired) in self.model.fleet.desired.clone().into_iter().enumerate() {
            let counted = self
                .model
                .fleet
                .those(|it| it.group == group && matches!(it.lifecycle, Lifecycle::Pending | Lifecycle::InService));
            for _ in counted.len()..desired {
                self.launch(group);
            }
            if counted.len() > desired {
                let victim = pick(&mut self.rng, &counted);
                self.disturb(victim);
                self.shut_down(victim);
            }
        }
        for at in self.model.fleet.those(|it| it.is_ready() && it.pods.is_empty()) {
            let node = self.model.fleet.machines[at].node.as_ref().unwrap();
            if !node.unschedulable && node.taints.is_empty() && self.chance(30) {
                self.land_pod(at);
            }
        }
        self.check_standby();
        self.after(secs(1), Self::tick);
    }

    pub fn set_desired(&mut self, group: usize, desired: usize) {
        self.note(format_args!("the desired capacity of {} is {desired}", GROUPS[group]));
        self.model.fleet.desired[group] = desired;
        self.desired_changed(group);
    }

    fn add_machine(&mut self, group: usize, lifecycle: Lifecycle) -> usize {
        let (at, template) = (self.model.fleet.machines.len(), self.model.fleet.template);
        let mut zones = [at % 2, 1 - at % 2].map(|zone| zone.to_string()).into_iter();
        let zone = zones.find(|zone| self.model.fleet.outage.as_ref().is_none_or(|(down, _)| down != zone)).unwrap();
        let launched = Some(self.now);
        self.model.fleet.machines.push(Instance {
            id: instance(at),
            group,
            policy: self.model.scenario.policy_of(group),
            lifecycle,
            template,
            image: if template == 2 { self.model.scenario.image } else { Image::Good },
            facts: Arc::new(InstanceInfo {
                managed: true,
                group: Some(GROUPS[group].into()),
                launched,
                zone,
                ..InstanceInfo::default()
            }),
            node: None,
            pods: Vec::new(),
            held_until: Timestamp::MIN,
            history: History::default(),
        });
        at
    }

    fn launch(&mut self, group: usize) {
        let at = self.add_machine(group, Lifecycle::Pending);
        self.note(format_args!("{at} is launched in {} from version {}", GROUPS[group], self.model.fleet.template));
        self.sometime(1..5, move |world| {
            if world.model.fleet.machines[at].lifecycle == Lifecycle::Pending {
                world.set_lifecycle(at, Lifecycle::InService);
            }
        });
        self.sometime(2..7, move |world| {
            world.join(at);
            world.sometime(0..9, move |world| world.warm_up(at));
        });
    }

    fn join(&mut self, at: usize) {
        let (machine, now) = (&mut self.model.fleet.machines[at], self.now);
        if machine.is_present() && machine.image != Image::NeverJoins {
            machine.node = Some(new_node(at, &machine.facts.zone, now));
            self.edit_node(at, |node| set_readiness(node, Readiness::NotReady, now));
        }
    }

    pub fn warm_up(&mut self, at: usize) {
        let (machine, now) = (&mut self.model.fleet.machines[at], self.now);
        let image = machine.image;
        if machine.is_running() && image != Image::NeverReady && !machine.history.cut_off {
            machine.history.has_worked |= image == Image::Good;
            self.note(format_args!("{at} is up"));
            self.edit_node(at, |node| {
                set_readiness(node, Readiness::Ready, now);
                details(node).labels.insert(WARM.into(), (image == Image::Good).to_string());
            });
        }
    }

    pub fn set_lifecycle(&mut self, at: usize, lifecycle: Lifecycle) {
        self.note(format_args!("{at} is {lifecycle:?}"));
        self.model.fleet.machines[at].lifecycle = lifecycle;
        self.lifecycle_changed(at);
    }

    pub fn shut_down(&mut self, at: usize) {
        if self.model.fleet.machines[at].is_present() {
            self.set_lifecycle(at, Lifecycle::Terminating);
            self.sometime(1..4, move |world| world.power_off(at));
            self.sometime(4..8, move |world| world.set_lifecycle(at, Lifecycle::Out));
        }
    }

    pub fn power_off(&mut self, at: usize) {
        Arc::make_mut(&mut self.model.fleet.machines[at].facts).state = InstanceState::Terminated;
        self.sometime(0..6, move |world| {
            let machine = &mut world.model.fleet.machines[at];
            (machine.node, machine.pods) = (None, Vec::new());
            world.model.fleet.version += 1;
            world.feed_index(at);
        });
    }

    /// Terminates an instance, and lowers its group's desired capacity.
    pub fn remove(&mut self, at: usize) -> CallResult<bool> {
        let group = self.model.fleet.machines[at].group;
        self.check_removal(at);
        if self.model.fleet.desired[group] <= MIN_SIZE {
            return Err(Failure::new(FailureKind::Rejected, "the group is at its minimum size"));
        }
        self.check_termination(at);
        self.set_desired(group, self.model.fleet.desired[group] - 1);
        self.shut_down(at);
        Ok(true)
    }

    pub fn enter_standby(&mut self, at: usize) -> CallResult<bool> {
        self.check_touch();
        if self.model.fleet.machines[at].lifecycle != Lifecycle::InService {
            return Err(Failure::new(FailureKind::Rejected, "it is not in service"));
        }
        self.set_lifecycle(at, Lifecycle::Standby);
        Ok(true)
    }

    pub fn exit_standby(&mut self, at: usize) -> CallResult<bool> {
        let Instance { group, lifecycle, .. } = self.model.fleet.machines[at];
        if lifecycle != Lifecycle::Standby || self.model.fleet.desired[group] == self.model.scenario.max_size(group) {
            return Err(Failure::new(FailureKind::Rejected, "it is not in Standby, or the group is full"));
        }
        self.reach("an instance left Standby");
        self.set_desired(group, self.model.fleet.desired[group] + 1);
        self.set_lifecycle(at, Lifecycle::InService);
        Ok(true)
    }

    pub fn edit_node(&mut self, at: usize, edit: impl FnOnce(&mut Node)) {
        let Some(node) = self.model.fleet.machines[at].node.as_mut().map(Arc::make_mut) else { return };
        edit(node);
        self.model.fleet.version += 1;
        node.version = self.model.fleet.version;
        self.model.evidence.last_write = self.now;
        self.feed_index(at);
    }

    pub fn patch_node(&mut self, at: usize, patch: &Patch) -> Option<Arc<Node>> {
        if self.model.fleet.machines[at].node.as_ref()?.version == patch.base.version {
            if patch.unschedulable == Some(true) && self.model.fleet.machines[at].is_ready() && self.chance(30) {
                self.land_pod(at);
            }
            self.edit_node(at, |node| apply(patch, node));
            self.check_patch(at, patch);
        }
        self.model.fleet.machines[at].node.clone()
    }

    fn land_pod(&mut self, at: usize) {
        self.model.fleet.version += 1;
        let (name, version) = (format!("pod-{}", self.model.fleet.version), self.model.fleet.version);
        let owner = Some(Owner { uid: name.clone(), ..Owner::default() });
        let pod = Pod { uid: name.clone(), name, version, owner, grace: secs(2), ..Pod::default() };
        self.model.fleet.machines[at].pods.push(pod);
    }

    pub fn evict(&mut self, at: usize, uid: &str) -> Eviction {
        if self.now < self.model.fleet.machines[at].held_until {
            return Eviction::Budget("its budget allows no disruption".into());
        }
        self.delete_pod(at, uid)
    }

    pub fn delete_pod(&mut self, at: usize, uid: &str) -> Eviction {
        let pods = &mut self.model.fleet.machines[at].pods;
        let Some(place) = pods.iter().position(|pod| pod.uid == uid) else { return Eviction::Gone };
        pods.remove(place);
        self.model.fleet.version += 1;
        Eviction::Accepted
    }
}
