//! The instance's Node, with its kubelet, its load balancer and an operator who meddles.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use vacate_core::{Hook, InstanceState, Node, Patch, Pod, Readiness, Reason, Record, Stage, Taint, TimeExt};

use super::{
    World,
    pods::{Volume, Workload},
    scenario::Whose,
};
use crate::harness::{apply, pick, secs};

pub const NODE: &str = "node";

#[derive(Default)]
pub struct Cluster {
    pub version: u64,
    pub node: Option<Arc<Node>>,
    /// The Node that the instance registered first, if it has two.
    pub older: Option<Arc<Node>>,
    /// Since when the Node has been another instance's.
    pub taken_over: Option<Timestamp>,
    pub pods: BTreeMap<String, Pod>,
    /// Every change to a pod, with its time and whether the pod still exists. Stale caches are made from it.
    pub history: Vec<(Timestamp, Pod, bool)>,
    /// By the pod's UID.
    pub workloads: BTreeMap<String, Workload>,
    /// Those attached to the node, by the name of their claim.
    pub volumes: BTreeMap<String, Volume>,
    /// When the load balancer will have drained the instance, once the Node is excluded from it.
    pub targets_drained: Option<Timestamp>,
    /// The cordon, taints and label that the Node would have without vacate.
    pub operators: Node,
}

impl Cluster {
    pub fn record(&self) -> Option<&Record> {
        self.node.as_ref()?.stored.record()
    }

    /// Since when the record has had this hook as owed.
    pub fn owed_since(&self, hook: &Hook) -> Option<Timestamp> {
        let names_it = |reason: &&Reason| reason.event.cause.terminate_hook().is_some_and(|it| it.name == hook.name);
        self.record()?.at(Stage::Open).find(names_it).map(|reason| reason.since)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.node.iter().chain(&self.older)
    }

    pub fn is_cordoned(&self) -> bool {
        self.nodes().all(|node| node.unschedulable)
    }
}

impl World {
    pub fn build_cluster(&mut self) {
        let whose = self.model.scenario.whose;
        match whose {
            Whose::Ours | Whose::Unmanaged => self.register_node(Readiness::Ready),
            Whose::Joining if self.chance(70) => self.sometime(5..70, |world| {
                if world.model.cloud.state == InstanceState::Running {
                    world.register_node(Readiness::NotReady);
                    world.sometime(0..20, |world| world.set_readiness(Readiness::Ready));
                }
            }),
            _ => {}
        }
        self.plan_registration();
        for _ in 0..self.rng.u8(..4) {
            self.sometime(0..90, Self::meddle);
        }
    }

    fn register_node(&mut self, readiness: Readiness) {
        self.model.cluster.node = Some(Arc::new(self.new_node(NODE, readiness)));
        self.edit_node(|node| node.boot_id = "first".into());
        for _ in 0..self.rng.u8(..5) {
            self.schedule_pod();
        }
        if self.model.scenario.hosts_controller {
            self.schedule_controller();
        }
    }

    pub fn edit_node(&mut self, edit: impl FnOnce(&mut Node)) {
        let Some(node) = self.model.cluster.node.as_mut().map(Arc::make_mut) else { return };
        edit(node);
        self.model.cluster.version += 1;
        node.version = self.model.cluster.version;
        if node.load_balancer_label.is_none() {
            self.model.cluster.targets_drained = None;
        } else if self.model.cluster.targets_drained.is_none() {
            self.model.cluster.targets_drained = Some(self.now.plus(secs(pick(&mut self.rng, &[0, 15, 40, 5000]))));
        }
        self.feed_index();
    }

    pub fn is_a_target(&self) -> bool {
        self.model.cluster.targets_drained.is_none_or(|drained| self.now < drained)
    }

    pub fn delete_node(&mut self) {
        self.note(format_args!("the Node is deleted"));
        (self.model.cluster.node, self.model.cluster.older) = (None, None);
        self.feed_index();
        self.model.cluster.pods.clone().keys().for_each(|uid| self.remove_pod(uid));
    }

    pub fn set_readiness(&mut self, readiness: Readiness) {
        if readiness != Readiness::Ready || !self.model.cloud.is_off() {
            self.note(format_args!("the Node is {readiness:?}"));
            self.edit_node(|node| node.readiness = readiness);
        }
    }

    pub fn boot(&mut self, new_boot: bool) {
        if self.model.cloud.state != InstanceState::Running {
            return;
        }
        let boot_id = self.serial().to_string();
        self.note(format_args!("the kubelet is back; rebooted: {new_boot}"));
        self.edit_node(|node| {
            node.readiness = Readiness::Ready;
            if new_boot {
                node.boot_id = boot_id;
            }
        });
        let deleted: Vec<_> = self.model.cluster.pods.values().filter(|pod| pod.deletion.is_some()).cloned().collect();
        for pod in deleted {
            self.remove_pod(&pod.uid);
        }
    }

    /// An operator changes the Node.
    fn meddle(&mut self) {
        let Some(node) = self.model.cluster.node.clone() else { return };
        let marked = self.model.cluster.record().is_some_and(Record::keeps_cordoned);
        let edit: Box<dyn Fn(&mut Node)> = match self.rng.u8(..4) {
            0 if node.unschedulable => Box::new(|node| node.unschedulable = false),
            // A cordon on top of vacate's own leaves no trace that anyone could go by.
            0 | 1 if !marked && !node.unschedulable => Box::new(|node| node.unschedulable = true),
            2 if node.load_balancer_label.is_none() => Box::new(|node| node.load_balancer_label = Some("true".into())),
            _ => {
                let taint = Taint { key: format!("operator-{}", self.serial()), ..Taint::default() };
                Box::new(move |node| node.taints.push(taint.clone()))
            }
        };
        edit(&mut self.model.cluster.operators);
        self.edit_node(edit);
        self.note(format_args!("an operator edits the Node; cordoned: {}", self.model.cluster.is_cordoned()));
        if node.unschedulable && self.node(NODE).is_some_and(|node| !node.unschedulable) {
            if marked {
                self.reach("an operator uncordoned a marked node");
            }
            self.schedule_pod();
        }
    }

    pub fn patch_node(&mut self, patch: &Patch) {
        if patch.unschedulable == Some(true) && self.chance(30) {
            self.reach("a pod landed just before the cordon");
            self.schedule_pod();
        }
        let annotation = patch.record.as_ref().map(|record| serde_json::to_string(record).unwrap());
        self.record_written(annotation.as_deref(), patch.unschedulable == Some(true));
        self.note(format_args!("the record is now {}", annotation.as_deref().unwrap_or("gone")));
        self.edit_node(|node| apply(patch, node));
        self.check_marks(&patch.base);
        if patch.unschedulable == Some(false) {
            self.schedule_pod();
        }
    }
}
